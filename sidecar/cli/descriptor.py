"""Write a Python streamlet's descriptor, or check that a saved one is up to date."""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._support import fail
from sidecar.descriptor import Descriptor, DescriptorError, differences, read_descriptor, to_json
from sidecar.sdk import describe
from sidecar.sdk._loading import LoadError, load_streamlet

app = typer.Typer()


@app.command()
def descriptor(
    streamlet: Annotated[
        str, typer.Argument(metavar="STREAMLET", help="module:Class, or path/to/file.py:Class.")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write here instead of to stdout."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and exit 1 if --output is out of date.")
    ] = False,
) -> None:
    """Write a Python streamlet's descriptor, or check that a saved one is up to date."""
    if check and output is None:
        raise typer.BadParameter("name the file to check with --output", param_hint="--check")
    try:
        # What the module prints as it loads is no part of the descriptor.
        with contextlib.redirect_stdout(sys.stderr):
            declared = describe(load_streamlet(streamlet))
    except LoadError as error:
        fail(str(error))
    except DescriptorError as error:
        fail(error.problems)
    if output is None:
        typer.echo(to_json(declared).encode(), nl=False)
    elif check:
        _check(declared, output)
    else:
        _write(declared, output)


def _write(declared: Descriptor, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(to_json(declared).encode())
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror}")


def _check(declared: Descriptor, path: Path) -> None:
    ports = (*declared.inlets, *declared.outlets, *declared.tables)
    formats = {"json", *(port.contract.format for port in ports)}
    cure = f"{path} is out of date: run this again without --check"
    try:
        saved = read_descriptor(path, formats)
    except DescriptorError as error:
        fail([*error.problems, cure])
    # Upgrading the SDK does not make a descriptor stale.
    saved = dataclasses.replace(saved, sdk_name=declared.sdk_name, sdk_version=declared.sdk_version)
    if to_json(saved) != to_json(declared):
        fail([*(differences(saved, declared) or ["a description has changed"]), cure])
