"""Picks the per-record loops: the compiled kernel if it was built, or else its Python twin."""

import contextlib
import os
from importlib import import_module
from typing import TYPE_CHECKING

KERNEL = "python"
if not TYPE_CHECKING and os.environ.get("FLOW_KERNEL", "").strip().lower() != "python":
    with contextlib.suppress(ImportError):
        loops = import_module("sidecar.records._kernel")
        KERNEL = "compiled"
if KERNEL == "python":
    # Its annotations stand for the kernel's too.
    import sidecar.records._twin as loops

split_column = loops.split_column
pack_column = loops.pack_column

__all__ = ["KERNEL", "loops", "pack_column", "split_column"]
