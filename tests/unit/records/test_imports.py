import re
from pathlib import Path

from sidecar import records


def test_the_kernel_imports_only_the_lowest_layer():
    """import-linter keeps the rest of the package free of circles, but cannot read Cython."""
    files = Path(records.__file__).parent.glob("_kernel*.p[xy][xi]")
    source = "".join(file.read_text() for file in files)
    imported = re.findall(r"^\s*(?:from|c?import) ((?:sidecar|\.)[\w.]*)", source, re.MULTILINE)
    assert set(imported) == {"sidecar.records.errors", "sidecar.records.layout"}
