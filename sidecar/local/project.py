"""Writing a project from one of the templates."""

import dataclasses
import re
import runpy
import shutil
from enum import StrEnum
from pathlib import Path

from sidecar.descriptor import to_json
from sidecar.ops.errors import CommandError
from sidecar.sdk import describe

TEMPLATES = Path(__file__).with_name("templates")

_PIPELINE_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?")


class Language(StrEnum):
    """Each has a template of its name, which adds to the files of the template `pipeline`."""

    PYTHON = "python"
    GO = "go"
    TYPESCRIPT = "typescript"


# Each fetches and compiles what it needs, so that `flow run` can follow `flow init`.
_START_COMMANDS = {
    Language.PYTHON: "python pricer.py",
    Language.GO: "go run .",
    Language.TYPESCRIPT: "npm start",
}


def copy_template(template: str, folder: Path, name: str, command: str = "") -> None:
    for source in (TEMPLATES / template).rglob("*"):
        if source.is_file() and "__pycache__" not in source.parts:
            copy = folder / source.relative_to(TEMPLATES / template)
            copy.parent.mkdir(parents=True, exist_ok=True)
            text = source.read_bytes().replace(b"PROJECT_NAME", name.encode())
            copy.write_bytes(text.replace(b"START_COMMAND", command.encode()))


def _descriptor(language: Language) -> str:
    """Every language's streamlet declares the same, and only Python's has an SDK."""
    descriptor = describe(runpy.run_path(str(TEMPLATES / "python/pricer.py"))["Pricer"])
    if language is not Language.PYTHON:
        descriptor = dataclasses.replace(descriptor, sdk_name="", sdk_version="")
    return to_json(descriptor)


def create_project(folder: Path, language: Language = Language.PYTHON) -> None:
    """A working project in a new or empty folder, whose name is also the pipeline's."""
    name = folder.resolve().name
    if not _PIPELINE_NAME.fullmatch(name):
        likely = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
        raise CommandError(
            f"'{name}' cannot name a pipeline: use up to 40 of a-z, 0-9 and -, with no - at "
            "either end" + (f", such as {likely}" if likely else "")
        )
    is_new = not folder.exists()
    try:
        if not is_new and not folder.is_dir():
            raise CommandError(f"{folder} is a file")
        if not is_new and any(each.name not in (".git", ".venv") for each in folder.iterdir()):
            raise CommandError(f"{folder} is not empty")
        for template in ("pipeline", language):
            copy_template(template, folder, name, _START_COMMANDS[language])
        (folder / "descriptors").mkdir()
        (folder / "descriptors/pricer.json").write_bytes(_descriptor(language).encode())
    except OSError as error:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise CommandError(f"cannot write {folder}: {error.strerror}") from None
