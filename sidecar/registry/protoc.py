"""Compiling `.proto` texts into descriptors. It reads nothing but what it is given."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorSet

# Registries have these files, so a schema imports them without a reference. Each is taken from
# the Python package that its makers generate from it.
_BUILT_IN = {
    "google/protobuf/": "google.protobuf.",
    "google/type/": "google.type.",
    "confluent/": "confluent_kafka.schema_registry.confluent.",
}
_TIMEOUT_SECONDS = 120
_COMPLAINT = re.compile(r"(.+?\.proto):(?:(\d+):\d+:)? (?!warning:)(.*)")


class Complaint(NamedTuple):
    file: str
    line: int
    message: str


class ProtoError(ValueError):
    def __init__(self, complaints: list[Complaint]) -> None:
        super().__init__("; ".join(f"{file}, line {line}: {why}" for file, line, why in complaints))
        self.complaints = complaints


def is_built_in(name: str) -> bool:
    return name.startswith(tuple(_BUILT_IN))


def is_importable(name: str) -> bool:
    """Whether an import of this name stays within its folder."""
    return not (
        name.startswith(("/", "-", "@")) or ".." in PurePosixPath(name).parts or ":" in name
    )


def compile_files(
    texts: Mapping[str, str], main: str, compiled: FileDescriptorSet | None = None
) -> FileDescriptorSet:
    """`main`, last, and all that it imports. `texts` are by the names they are imported under.

    They may also import the files of `compiled`.
    """
    if bad := next((name for name in texts if not is_importable(name)), None):
        raise ProtoError([Complaint(main, 1, f"{bad!r} is not a relative path without '..'")])
    with tempfile.TemporaryDirectory(prefix="flow-protoc-") as temporary:
        folder = Path(temporary)
        for name, text in texts.items():
            (folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "files" / name).write_text(text, encoding="utf-8")
        ready = {file.name: file for file in _built_in_imports(texts).file}
        ready |= {file.name: file for file in (compiled.file if compiled else ())}
        (folder / "built-in").write_bytes(
            FileDescriptorSet(file=ready.values()).SerializeToString()
        )
        options = ["--descriptor_set_in=built-in", "--include_imports", "--include_source_info"]
        # In a process of its own, since it reports on stderr and can crash on a hostile file.
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-Ifiles", *options]
        command += ["-oimage", main]
        try:
            done = subprocess.run(
                command, cwd=folder, capture_output=True, timeout=_TIMEOUT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ProtoError([Complaint(main, 1, f"protoc could not be run: {error}")]) from None
        if done.returncode == 0:
            return FileDescriptorSet.FromString((folder / "image").read_bytes())
    said = done.stderr.decode(errors="replace").strip()
    complaints = [
        Complaint(found[1].removeprefix("files/"), int(found[2]), found[3].rstrip("."))
        for found in map(_COMPLAINT.fullmatch, said.splitlines())
        if found and found[2]
    ]
    raise ProtoError(complaints or [Complaint(main, 1, f"protoc failed: {said[:500]}")])


def build_pool(image: FileDescriptorSet) -> Any:
    pool = descriptor_pool.DescriptorPool()
    for file in image.file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def built_in_file(name: str) -> Any:
    """Its FileDescriptor, or None."""
    for folder, package in _BUILT_IN.items():
        if found := re.fullmatch(rf"{folder}([a-z_/]+)\.proto", name):
            try:
                return import_module(f"{package}{found[1].replace('/', '.')}_pb2").DESCRIPTOR
            except ModuleNotFoundError:
                break
    return None


def _built_in_imports(texts: Mapping[str, str]) -> FileDescriptorSet:
    quoted = {name for text in texts.values() for name in re.findall(r"[\w/]+\.proto", text)}
    waiting = [file for name in quoted - texts.keys() if (file := built_in_file(name))]
    image, seen = FileDescriptorSet(), set()
    for file in waiting:
        if file.name not in seen:
            seen.add(file.name)
            image.file.add().MergeFromString(file.serialized_pb)
            waiting += file.dependencies
    return image
