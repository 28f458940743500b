"""Write a small working project to start from."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._local import reporting
from sidecar.local.project import Language, create_project
from sidecar.text.terminal import printable

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[
        Path, typer.Argument(metavar="NAME", help="The new folder, and the pipeline's name.")
    ],
    language: Annotated[Language, typer.Option(help="The streamlet's.")] = Language.PYTHON,
) -> None:
    """Write a streamlet, its test and descriptor, a blueprint, a Dockerfile and sample records."""
    with reporting():
        create_project(folder, language)
    quoted = printable(shlex.quote(str(folder)))
    print(f"Wrote {quoted}. Its README.md goes on from here:\n")
    print(f"  cd {quoted}")
    print("  flow run blueprint.conf --conf local.conf --watch")
