"""A folder of descriptors."""

from collections.abc import Collection
from pathlib import Path

from sidecar.blueprint.problems import Report
from sidecar.blueprint.sources import KNOWN_FORMATS
from sidecar.descriptor import Descriptor, DescriptorError, read_descriptor


def read_descriptors(
    folder: Path,
    formats: Collection[str],
    report: Report,
    used: Collection[str | None] | None = None,
) -> tuple[dict[str, Descriptor], dict[str, Path]]:
    """Those that are valid, and their files, by name.

    One that merely lacks the opt-in to its format is kept. With `used`, no other descriptor needs
    that opt-in.
    """
    descriptors: dict[str, Descriptor] = {}
    files: dict[str, Path] = {}
    for file in _files(folder, report):
        try:
            descriptor = read_descriptor(file, KNOWN_FORMATS)
        except DescriptorError as error:
            for problem in error.problems:
                report.refuse_file(file, problem)
            continue
        ports = (*descriptor.inlets, *descriptor.outlets, *descriptor.tables)
        needed = {*formats, *(port.contract.format for port in ports)}
        wanted = [name for name in KNOWN_FORMATS if name in needed]
        for port in ports:
            if port.contract.format not in formats and (used is None or descriptor.name in used):
                report.refuse_file(
                    file,
                    f"{file}: port {port.name!r}: format {port.contract.format!r} is not accepted; "
                    f"opt in with blueprint.formats = [{', '.join(wanted)}]",
                )
        first = files.setdefault(descriptor.name, file)
        if first == file:
            descriptors[descriptor.name] = descriptor
        else:
            report.refuse_file(file, f"{file}: {first} describes {descriptor.name!r} too")
    return descriptors, files


def _files(folder: Path, report: Report) -> list[Path]:
    try:
        files = [
            file
            for file in sorted(folder.iterdir(), key=lambda file: file.name)
            # Editors and macOS leave hidden files beside the real ones.
            if file.suffix.lower() == ".json" and not file.name.startswith(".") and file.is_file()
        ]
    except OSError as error:
        cause = (error.strerror or "it cannot be read").lower()
        report.refuse_file(folder, f"{folder}: cannot list the descriptors: {cause}")
        return []
    if not files:
        report.refuse_file(folder, f"{folder}: there are no descriptors (*.json) in this folder")
    return files
