"""Write a streamlet's descriptor, or check that a saved one is up to date."""

import asyncio
import contextlib
import dataclasses
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._support import fail, parsed, warn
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

# What follows the colon can be no class's name.
_ADDRESS = re.compile(r".*:[0-9]+|unix:.*[/.].*")
_DISCOVERY_SECONDS = 10.0


@app.command()
def descriptor(
    streamlet: Annotated[
        str,
        typer.Argument(
            metavar="STREAMLET",
            help="module:Class or path/to/file.py:Class, or in any language, the HOST:PORT or "
            "unix:/PATH at which it is running.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write here instead of to stdout."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and exit 1 if --output is out of date.")
    ] = False,
) -> None:
    """Write a streamlet's descriptor, or check that a saved one is up to date."""
    if check and output is None:
        raise typer.BadParameter("name the file to check with --output", param_hint="--check")
    declared, loaded = (
        (_ask(streamlet), None) if _ADDRESS.fullmatch(streamlet) else _load(streamlet)
    )
    if output is None:
        typer.echo(to_json(declared).encode(), nl=False)
        return
    if check:
        _check(declared, output)
    else:
        _write(output, to_json(declared))
    # Discovery carries no schemas. Under any other name, `flow verify` would not read them.
    if loaded and output.suffix.lower() == ".json":
        schemas = _schemas_of(loaded)
        if check:
            _check_schemas(schemas, output)
        else:
            _write(schemas_path(output), schemas_text(schemas) if schemas else None)


def _load(streamlet: str) -> tuple[Descriptor, type[Streamlet]]:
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
    return declared, loaded


def _ask(address: str) -> Descriptor:
    # Describing a class needs none of these, and they are slow to load.
    from sidecar.config.kinds import PROCESS_ADDRESS
    from sidecar.conformance.suite import check_discovery
    from sidecar.conformance.target import settings_to_reach

    settings = settings_to_reach(parsed(PROCESS_ADDRESS, address, "STREAMLET"), _DISCOVERY_SECONDS)
    result, found = asyncio.run(check_discovery(settings))
    return found.descriptor if found else fail(result.detail)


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
