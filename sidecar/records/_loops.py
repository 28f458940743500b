"""Picks the per-record loops: the compiled kernel if it was built, or else its Python twin."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

KERNEL = "python"
if TYPE_CHECKING:
    from sidecar.records import _kernel as loops
elif os.environ.get("FLOW_KERNEL", "").strip().lower() == "python":
    loops = import_module("sidecar.records._twin")
else:
    try:
        loops = import_module("sidecar.records._kernel")
        KERNEL = "compiled"
    except ImportError:
        loops = import_module("sidecar.records._twin")

split_column = loops.split_column
pack_column = loops.pack_column

__all__ = ["KERNEL", "loops", "pack_column", "split_column"]
