"""Write out the protocol's .proto files, for a streamlet in any language."""

from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._local import reporting
from sidecar.local.protos import write_protos
from sidecar.text.terminal import printable

app = typer.Typer()


@app.command()
def proto(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder to give protoc as --proto_path.")
    ],
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that differ.")] = False,
) -> None:
    """Write the .proto files of this version under DIR."""
    with reporting():
        written = write_protos(folder, force=force)
    for path, is_written in written.items():
        print(printable(f"wrote {path}" if is_written else f"{path} is up to date"))
