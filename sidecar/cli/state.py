"""Show one key's states, timers and rows in tables."""

import base64
import os
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from sidecar.cli._local import BlueprintOption, KafkaOption, reporting
from sidecar.cli._support import ConfOption, DescriptorsOption, JsonOption
from sidecar.ops.client import Client
from sidecar.ops.printing import json_field, json_line, shown_bytes, shown_time
from sidecar.ops.state import Entry, Kept, StoreTopics, find_store, read_key
from sidecar.text.terminal import printable

app = typer.Typer()


@app.command()
def state(
    streamlet: Annotated[
        str,
        typer.Argument(
            metavar="STREAMLET", help="Its name in the blueprint, or else PIPELINE.STREAMLET."
        ),
    ],
    key: Annotated[str, typer.Argument(metavar="KEY", help="The key of the input's records.")],
    is_base64: Annotated[
        bool, typer.Option("--base64", help="KEY is a key_base64 of 'flow tail --json'.")
    ] = False,
    partition: Annotated[int | None, typer.Option(min=0, help="Read only this one.")] = None,
    as_json: JsonOption = False,
    blueprint: BlueprintOption = None,
    descriptors: DescriptorsOption = None,
    conf: ConfOption = None,
    kafka: KafkaOption = None,
) -> None:
    """Read what STREAMLET has committed for KEY, from Kafka. The streamlet need not be running."""
    try:
        wanted = base64.b64decode(key, validate=True) if is_base64 else os.fsencode(key)
    except ValueError:
        raise typer.BadParameter(f"{key!r} is not Base64", param_hint="KEY") from None
    with reporting():
        store = find_store(streamlet, blueprint, descriptors, conf or (), kafka)
        with Client(store.connection) as client:
            kept = read_key(client, store, wanted, partition)
    if as_json:
        lines = [json_line(_document(store, wanted, kept))]
    else:
        heading = printable(f"key {shown_bytes(wanted)} of {store.streamlet}, at {client.address}")
        where = "" if partition is None else f" in partition {partition}"
        lines = [heading, *(list(_lines(kept)) or [f"it has no state, timer or row{where}"])]
    # As bytes, so that a terminal's narrower encoding cannot spoil a value.
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
    sys.stdout.buffer.flush()


def _lines(kept: Kept) -> Iterator[str]:
    def lead(kind: str, entry: Entry) -> str:
        return f"{kind} {printable(entry.name)}  partition {entry.partition}"

    for each in kept.states:
        expiry = "never expires" if each.time is None else f"expires {shown_time(each.time)}"
        yield f"{lead('state', each)}  {expiry}  {shown_bytes(each.value)}"
    for each in kept.timers:
        yield f"{lead('timer', each)}  fires {shown_time(each.time or 0)}"
    for each in kept.tables:
        yield f"{lead('table', each)}  {shown_bytes(each.value)}"


def _document(store: StoreTopics, key: bytes, kept: Kept) -> dict[str, object]:
    def place(entry: Entry) -> dict[str, object]:
        return {"name": entry.name, "partition": entry.partition, "offset": entry.offset}

    return {
        "streamlet": store.streamlet,
        **json_field("key", key),
        "states": [
            place(each) | {"expires": each.time, **json_field("value", each.value)}
            for each in kept.states
        ],
        "timers": [place(each) | {"fires": each.time} for each in kept.timers],
        "tables": [{**place(each), **json_field("value", each.value)} for each in kept.tables],
    }
