"""Write lines or JSON Lines to a topic."""

import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, cast

import typer

from sidecar.cli._local import BlueprintOption, KafkaOption, TopicArgument, reporting
from sidecar.cli._support import ConfOption, fail, warn
from sidecar.config.settings import Compression
from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError
from sidecar.ops.lines import Format, LineReader
from sidecar.ops.message import Message
from sidecar.ops.target import find_topic
from sidecar.ops.topics import create_missing
from sidecar.ops.words import counted
from sidecar.ops.writing import Writer

app = typer.Typer()


@app.command()
def send(
    topic: TopicArgument,
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="By default, standard input.")
    ] = None,
    input_format: Annotated[
        Format | None,
        typer.Option(
            "--format",
            help="What a line is: any text, a JSON value, or a record as 'flow tail --json' "
            "prints it or --save writes it. By default records for a saved file, json for a JSON "
            "file or with --key-field, and else text.",
        ),
    ] = None,
    key: Annotated[str | None, typer.Option(help="The key of records that bring none.")] = None,
    key_field: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Take each key from this JSON field.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Add a header. Repeat it.")
    ] = None,
    partition: Annotated[int | None, typer.Option(min=0, help="By default, by key.")] = None,
    compression: Annotated[
        Compression,
        typer.Option(help="For records that fit the topic only when compressed."),
    ] = "none",
    create: Annotated[bool, typer.Option("--create", help="Create a missing topic.")] = False,
    blueprint: BlueprintOption = None,
    conf: ConfOption = None,
    kafka: KafkaOption = None,
) -> None:
    """Write each line of FILE to TOPIC as one record."""
    if file == Path("-"):
        file = None
    reader = LineReader.of(file, input_format, key_field)
    reader.key = None if key is None else os.fsencode(key)
    reader.headers = [_header(each) for each in header or ()]
    if key_field and reader.format is not Format.JSON:
        raise typer.BadParameter("it needs --format json", param_hint="--key-field")

    with reporting():
        groups = [reader.read_file(file)] if file else _standard_input(reader)
        found, connection = find_topic(topic, blueprint, conf or (), kafka, to_create=create)
        with Client(connection) as client:
            if create:
                create_missing(client, [found])
            is_the_blueprints = found.managed and found.id != found.name
            remedy = "create it with flow topics apply, or --create" if is_the_blueprints else ""
            writer = Writer(client.open(found.name, remedy), partition, compression)
            try:
                for messages in groups:
                    writer.write(messages)
            except CommandError as error:
                fail([*error.problems, f"Kafka confirmed {counted(writer.confirmed, 'record')}"])
    print(f"sent {counted(writer.confirmed, 'record')} to {found.name} at {client.address}")


def _header(written: str) -> tuple[str, bytes]:
    name, equals, value = written.partition("=")
    if not (name and equals and name.isprintable()):
        raise typer.BadParameter(f"{written!r} is not NAME=VALUE", param_hint="--header")
    return name, os.fsencode(value)


def _standard_input(reader: LineReader) -> Iterable[list[Message]]:
    if sys.stdin is None:
        fail("standard input is closed, and no file was given")
    if sys.stdin.isatty():
        warn("Type one record a line. Ctrl-D ends.")
    yield from reader.read_stream(cast(io.BufferedIOBase, sys.stdin.buffer))
