"""Write the stubs of `flow init`'s Go and TypeScript projects from the .proto files here.

The projects come with them, so that their users need no protoc. This needs Go and npm.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PROTO = Path(__file__).resolve().parent
TEMPLATES = PROTO.parent / "sidecar/local/templates"
GO, TYPESCRIPT = "go/internal/generated", "typescript/src/generated"
# Its go.mod names the two plugins, and their versions.
GO_TOOLS = PROTO.parent / "tests/interop/go"


def write_stubs(templates: Path) -> None:
    sources = sorted(path.relative_to(PROTO) for path in PROTO.rglob("*.proto"))
    lock = json.loads((TEMPLATES / "typescript/package-lock.json").read_bytes())
    version = lock["packages"]["node_modules/@bufbuild/protobuf"]["version"]
    module = "pricer/internal/generated"
    go = ",".join([f"module={module}", *(f"M{path}={module}/{path.stem}" for path in sources)])
    with tempfile.TemporaryDirectory() as tools:
        subprocess.run(["go", "build", "-o", f"{tools}/", "tool"], cwd=GO_TOOLS, check=True)
        install = ["npm", "install", "--prefix", tools, "--loglevel=error", "--no-audit"]
        subprocess.run([*install, f"@bufbuild/protoc-gen-es@{version}"], check=True)
        for folder in (GO, TYPESCRIPT):
            shutil.rmtree(templates / folder, ignore_errors=True)
            (templates / folder).mkdir(parents=True)
        options = [
            f"--plugin={tools}/protoc-gen-go",
            f"--plugin={tools}/protoc-gen-go-grpc",
            f"--plugin={tools}/node_modules/.bin/protoc-gen-es",
            f"--go_out={go}:{templates / GO}",
            f"--go-grpc_out={go}:{templates / GO}",
            f"--es_out=target=ts,import_extension=js:{templates / TYPESCRIPT}",
        ]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."]
        subprocess.run([*protoc, *options, *sources], cwd=PROTO, check=True)


if __name__ == "__main__":
    write_stubs(TEMPLATES)
