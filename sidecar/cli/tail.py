"""Print a topic's records."""

import sys
from typing import Annotated

import typer

from sidecar.cli._local import BlueprintOption, KafkaOption, TopicArgument, reporting, until_stopped
from sidecar.cli._registry import RegistryOption, value_decoder
from sidecar.cli._support import ConfOption
from sidecar.ops.client import Client
from sidecar.ops.printing import as_json, as_line
from sidecar.ops.reading import FOR_EVER, read
from sidecar.ops.target import find_topic

app = typer.Typer()


@app.command()
def tail(
    topic: TopicArgument,
    last: Annotated[
        int,
        typer.Option("--last", "-n", min=0, help="Start this far before each partition's end."),
    ] = 10,
    from_beginning: Annotated[
        bool, typer.Option("--from-beginning", help="Start at the oldest record.")
    ] = False,
    follow: Annotated[bool, typer.Option(help="Wait for new records, until Ctrl-C.")] = True,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many records.")] = None,
    partition: Annotated[int | None, typer.Option(min=0, help="Read only this one.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print each record as JSON.")] = False,
    blueprint: BlueprintOption = None,
    conf: ConfOption = None,
    kafka: KafkaOption = None,
    registry: RegistryOption = None,
) -> None:
    """Print the latest records of TOPIC, and new ones as they arrive."""
    shown = as_json if json else as_line
    decode = value_decoder(registry)
    with reporting(), until_stopped():
        found, connection = find_topic(topic, blueprint, conf or (), kafka)
        with Client(connection) as client:
            opened = client.open(found.name)
            opened.require_partition(partition)
            offsets = {
                number: range(
                    held.start if from_beginning else max(held.start, held.stop - last),
                    FOR_EVER if follow else held.stop,
                )
                for number, held in opened.offsets().items()
                if partition in (None, number)
            }
            for messages in read(opened, offsets, new_partitions=follow and partition is None):
                # As bytes, so that a terminal's narrower encoding cannot make a record an error.
                lines = "".join(f"{shown(decode(message))}\n" for message in messages[:count])
                sys.stdout.buffer.write(lines.encode())
                sys.stdout.buffer.flush()
                if count is not None and (count := count - len(messages)) <= 0:
                    return
