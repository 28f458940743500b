"""Writing a project from one of the templates."""

import re
import runpy
import shutil
from pathlib import Path

from sidecar.descriptor import to_json
from sidecar.ops.errors import CommandError
from sidecar.sdk import describe

TEMPLATES = Path(__file__).with_name("templates")

_PIPELINE_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?")


def copy_template(template: str, folder: Path, name: str) -> None:
    for source in (TEMPLATES / template).rglob("*"):
        if source.is_file() and "__pycache__" not in source.parts:
            copy = folder / source.relative_to(TEMPLATES / template)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(source.read_bytes().replace(b"PROJECT_NAME", name.encode()))


def create_project(folder: Path) -> None:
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
        copy_template("project", folder, name)
        streamlet = runpy.run_path(str(folder / "pricer.py"))["Pricer"]
        (folder / "descriptors").mkdir()
        (folder / "descriptors/pricer.json").write_bytes(to_json(describe(streamlet)).encode())
    except OSError as error:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise CommandError(f"cannot write {folder}: {error.strerror}") from None
