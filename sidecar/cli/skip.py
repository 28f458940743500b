"""Pass over the one record that a running sidecar is stalled at."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._local import BlueprintOption, KafkaOption, reporting, until_stopped
from sidecar.cli._oncall import pods_at
from sidecar.cli._registry import RegistryOption, value_decoder
from sidecar.cli._support import ConfOption, fail, warn
from sidecar.ops import records, report
from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError
from sidecar.ops.message import Message
from sidecar.ops.pods import Stalled
from sidecar.ops.skipping import Skip, find_stall
from sidecar.ops.table import describe_stall
from sidecar.ops.words import counted
from sidecar.text.terminal import printable

app = typer.Typer()


@app.command()
def skip(
    url: Annotated[str, typer.Argument(metavar="URL", help="The sidecar's HOST:PORT or URL.")],
    partition: Annotated[int, typer.Option(min=0, help="The stalled partition.")],
    offset: Annotated[int, typer.Option(min=0, help="The record to pass over.")],
    inlet: Annotated[
        str | None, typer.Option(metavar="PORT", help="If that partition is stalled on several.")
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --execute, add the record to this file first."),
    ] = None,
    execute: Annotated[
        bool, typer.Option("--execute", help="Do it. Without this, it is only shown.")
    ] = False,
    whole: Annotated[bool, typer.Option("--all", help="Show the record whole.")] = False,
    blueprint: BlueprintOption = None,
    conf: ConfOption = None,
    kafka: KafkaOption = None,
    registry: RegistryOption = None,
) -> None:
    """Show a record of a stalled batch and, with --execute, save it and have it passed over."""
    if execute and save is None:
        raise typer.BadParameter(
            "--execute saves the record first: give a file", param_hint="--save"
        )
    decode = value_decoder(registry)
    with reporting():
        stalled = find_stall(pods_at([url])[0], inlet, partition, offset)
        with Client(stalled.connection(blueprint, conf or (), kafka)) as client:
            skipping = Skip(client, stalled, offset)
            skipping.check_cluster()
            record = skipping.read()
            _show(stalled, decode(record), client.address, whole)
            if execute and save:
                count = records.save_durably(save, stalled.partition.inlet, record)
                warn(f"saved to {save}, which holds {counted(count, 'record')}")
                _execute(skipping, record)
            else:
                options = "--execute" if save else "--save FILE --execute"
                print(f"would skip offset {offset}, and deliver the rest. Add {options} to do it")


def _show(stalled: Stalled, record: Message, address: str, whole: bool) -> None:
    stall = stalled.stall
    lines = [report.headline(stalled), describe_stall(stall)]
    lines.append(printable(f"1 record from {stalled.partition.topic} at {address}"))
    lines += records.lines([record], record.offset, whole=whole)
    # As bytes, so that a terminal's narrower encoding cannot spoil the record.
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
    sys.stdout.buffer.flush()
    if stall.offset is None:
        warn("note: the stall names no record, so this one may not be at fault")
    elif stall.offset != record.offset:
        warn(f"note: the stall names offset {stall.offset}, and not {record.offset}")
    if stall.reason == "batch_unanswered":
        warn("note: a skip takes effect only when the streamlet answers this batch, or restarts")
    if stall.skip_error:
        warn(f"note: the sidecar cannot read requests to skip: {stall.skip_error}")


def _execute(skipping: Skip, record: Message) -> None:
    problems = ["interrupted"]
    with until_stopped():
        try:
            if (replaced := skipping.request(record)) is not None:
                warn(f"note: this replaces a request to skip offset {replaced}")
            warn("requested; waiting for the sidecar to accept")
            skipping.wait_until_accepted(record)
            try:
                skipping.withdraw()
            except CommandError as error:
                warn(f"note: the request was accepted, but is not withdrawn: {error}")
            print(printable(skipping.outcome()))
            return
        except CommandError as error:
            problems = error.problems
    fail([*problems, skipping.standing()])
