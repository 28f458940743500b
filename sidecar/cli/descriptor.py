"""Write a Python streamlet's descriptor, or check that a saved one is up to date."""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._support import fail, warn
from sidecar.descriptor import Descriptor, DescriptorError, differences, read_descriptor, to_json
from sidecar.descriptor.port_schemas import (
    FORMATS_WITH_SCHEMAS,
    PortSchema,
    read_schemas,
    schemas_path,
    schemas_text,
)
from sidecar.sdk import Streamlet, describe
from sidecar.sdk._loading import LoadError, load_streamlet
from sidecar.sdk._runner import timer_problem
from sidecar.text.files import UnreadableFile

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
            declared = describe(loaded := load_streamlet(streamlet))
    except LoadError as error:
        fail(str(error))
    except DescriptorError as error:
        fail(error.problems)
    if problem := timer_problem(loaded):
        fail(problem)
    if output is None:
        typer.echo(to_json(declared).encode(), nl=False)
        return
    if check:
        _check(declared, output)
    else:
        _write(output, to_json(declared))
    # Under any other name, `flow verify` would not read it.
    if output.suffix.lower() == ".json":
        schemas = _schemas_of(loaded)
        if check:
            _check_schemas(schemas, output)
        else:
            _write(schemas_path(output), schemas_text(schemas) if schemas else None)


def _schemas_of(streamlet: type[Streamlet]) -> dict[str, PortSchema]:
    return {
        port.name: PortSchema(port.format, port.schema_name, port._declared_schema())
        for port in (*streamlet.inlets(), *streamlet.outlets())
        if port.format in FORMATS_WITH_SCHEMAS or port._declared_schema() is not None
    }


def _check_schemas(declared: dict[str, PortSchema], descriptor: Path) -> None:
    path = schemas_path(descriptor)
    if declared and not path.exists():
        # Upgrading the SDK does not make a descriptor stale.
        warn(f"note: the ports' schemas are not in {path}: run this again without --check")
        return
    cure = f"{path} is out of date: run this again without --check"
    try:
        saved = read_schemas(descriptor)
    except UnreadableFile as error:
        fail([str(error), cure])
    if changed := sorted(x for x in {*saved, *declared} if saved.get(x) != declared.get(x)):
        fail([*(f"the schema of port {name!r} has changed" for name in changed), cure])


def _write(path: Path, text: str | None) -> None:
    """None removes the file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            path.unlink(missing_ok=True)
        else:
            path.write_bytes(text.encode())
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
