"""Write the Python stubs in sidecar/protocol/generated/ from the .proto files beside this script.

Run it with the development environment's Python after any change to them.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

PROTO = Path(__file__).resolve().parent
PACKAGE = "sidecar.protocol.generated"
GENERATED = PROTO.parent.joinpath(*PACKAGE.split("."))

# protoc assumes that the proto packages are top-level Python packages, in the process-wide pool.
REWRITES = {
    "from ankka.flow.v1 import": f"from {PACKAGE} import",
    "'ankka.flow.v1.ankka_pb2'": f"'{PACKAGE}.ankka_pb2'",
    "'flow.packed.v1.packed_pb2'": f"'{PACKAGE}.packed_pb2'",
    "from google.protobuf import descriptor_pool as _descriptor_pool": (
        f"from {PACKAGE} import POOL as _POOL"
    ),
    "_descriptor_pool.Default()": "_POOL",
}


def stubs() -> dict[str, str]:
    """The text of each generated file, by name."""
    sources = sorted(str(path.relative_to(PROTO)) for path in PROTO.rglob("*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."]
        outputs = [f"--python_out={folder}", f"--pyi_out={folder}"]
        subprocess.run([*protoc, *outputs, *sources], cwd=PROTO, check=True)
        return {path.name: _rewritten(path) for path in Path(folder).rglob("*_pb2.py*")}


def _rewritten(path: Path) -> str:
    text = path.read_text(encoding="utf-8")
    for old, new in REWRITES.items():
        text = text.replace(old, new)
    return text


if __name__ == "__main__":
    for name, text in stubs().items():
        (GENERATED / name).write_text(text, encoding="utf-8")
