"""Show the records that a partition is stalled at, and save them for a test."""

import re
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from sidecar.cli._local import BlueprintOption, KafkaOption, reporting
from sidecar.cli._oncall import pods_at
from sidecar.cli._registry import RegistryOption, value_decoder
from sidecar.cli._support import ConfOption, fail, warn
from sidecar.config.settings import Connection
from sidecar.ops import records, report
from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError
from sidecar.ops.message import Message
from sidecar.ops.pods import Stalled, ask
from sidecar.ops.printing import as_json
from sidecar.ops.table import describe_stall
from sidecar.ops.target import find_topic
from sidecar.ops.words import counted
from sidecar.text.terminal import printable

app = typer.Typer()

_NO_RECORDS = "No record is at fault, so there is none to show. flow state shows a key's timers."


class _Brokers(NamedTuple):
    """The options that say where a topic is."""

    blueprint: Path | None
    confs: Sequence[Path]
    kafka: str | None


class _Wanted(NamedTuple):
    connection: Connection
    topic: str
    partition: int
    offsets: range
    inlet: str | None
    stalled: Stalled | None = None


@app.command()
def inspect(
    url: Annotated[
        str | None,
        typer.Argument(
            metavar="[URL]",
            help="The sidecar's HOST:PORT or URL. By default, those of a running 'flow run'.",
            show_default=False,
        ),
    ] = None,
    inlet: Annotated[
        str | None,
        typer.Option(metavar="PORT", help="Only this inlet. With --topic, the one to save for."),
    ] = None,
    partition: Annotated[int | None, typer.Option(min=0, help="Only this partition.")] = None,
    topic: Annotated[
        str | None,
        typer.Option("--topic", metavar="TOPIC", help="Ask no sidecar, and read this topic."),
    ] = None,
    offsets: Annotated[
        str | None,
        typer.Option(metavar="FIRST[-LAST]", help="With --topic, the offsets to read."),
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save them all, for Harness.replay.")
    ] = None,
    whole: Annotated[bool, typer.Option("--all", help="Show every record, whole.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print every record as JSON.")] = False,
    blueprint: BlueprintOption = None,
    conf: ConfOption = None,
    kafka: KafkaOption = None,
    registry: RegistryOption = None,
) -> None:
    """Read a stalled batch from Kafka, with your own credentials. It changes nothing there."""
    brokers = _Brokers(blueprint, conf or (), kafka)
    decode = value_decoder(registry)
    with reporting():
        if topic is None and offsets is None:
            wanted = _stalled(url, inlet, partition, brokers)
        elif url is None and topic and offsets and partition is not None:
            wanted = [_named(topic, partition, _parse_offsets(offsets), inlet, brokers)]
        else:
            raise typer.BadParameter("give a URL, or all of --topic, --partition and --offsets")
        if save:
            _check_savable(wanted)
        found = [(each.inlet or "", _show(each, decode, whole, json)) for each in wanted]
        if save and (batches := [each for each in found if each[1]]):
            count = records.save(save, batches)
            warn(f"saved {counted(count, 'record')} to {save}. To replay them in a test:")
            warn(f"  Harness(YourStreamlet()).replay({str(save)!r})")
    if not all(messages for _, messages in found):
        raise typer.Exit(1)


def _parse_offsets(text: str) -> range:
    found = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:(?:-|\.\.|to)\s*([0-9]{1,18})\s*)?", text)
    if not found or not (offsets := range(int(found[1]), int(found[2] or found[1]) + 1)):
        problem = f"{text!r} is neither an offset nor a rising range such as 38-45"
        raise typer.BadParameter(problem, param_hint="--offsets")
    return offsets


def _named(name: str, partition: int, offsets: range, inlet: str | None, at: _Brokers) -> _Wanted:
    topic, connection = find_topic(name, *at)
    if inlet is None and len(readers := {path.port for path in topic.consumers}) == 1:
        (inlet,) = readers
    return _Wanted(connection, topic.name, partition, offsets, inlet)


def _stalled(
    url: str | None, inlet: str | None, partition: int | None, at: _Brokers
) -> list[_Wanted]:
    answers = ask(pods_at([] if url is None else [url]))
    problems = [each.problem for each in answers if each.problem]
    stalls = [stalled for each in answers for stalled in each.stalls()]
    chosen = [
        each
        for each in stalls
        if inlet in (None, each.partition.inlet) and partition in (None, each.partition.partition)
    ]
    if not chosen:
        if stalls:
            fail(
                [*problems, "no stall matches, but there are these:", *map(report.headline, stalls)]
            )
        fail(problems or "nothing is stalled; to read any records, use --topic and --offsets")
    for each in chosen:
        if not each.has_records:
            problems += [report.headline(each), describe_stall(each.stall), _NO_RECORDS]
    if not any(each.has_records for each in chosen):
        fail(problems)
    warn(problems)
    return [_batch_of(each, at) for each in chosen if each.has_records]


def _batch_of(stalled: Stalled, at: _Brokers) -> _Wanted:
    partition, stall, connection = stalled.partition, stalled.stall, stalled.connection(*at)
    offsets = range(stall.first_offset or 0, (stall.last_offset or 0) + 1)
    return _Wanted(
        connection, partition.topic, partition.partition, offsets, partition.inlet, stalled
    )


def _check_savable(wanted: Sequence[_Wanted]) -> None:
    if not all(each.inlet for each in wanted):
        raise typer.BadParameter("say which inlet reads these records", param_hint="--inlet")
    stalls = [each.stalled for each in wanted if each.stalled]
    if len({(each.status.pipeline, each.status.streamlet) for each in stalls}) > 1:
        urls = sorted({each.pod.url for each in stalls})
        raise CommandError(f"a file is for one streamlet, so give one URL: {shlex.join(urls)}")


def _show(
    wanted: _Wanted, decode: Callable[[Message], Message], whole: bool, json: bool
) -> list[Message]:
    with Client(wanted.connection) as client:
        excerpt = records.read_excerpt(client, wanted.topic, wanted.partition, wanted.offsets)
    messages, stalled = list(map(decode, excerpt.messages)), wanted.stalled
    if json:
        lines = list(map(as_json, messages))
    else:
        lines = [report.headline(stalled), describe_stall(stalled.stall)] if stalled else []
        source = f"{counted(len(messages), 'record')} from {wanted.topic} at {client.address}"
        culprit = stalled.stall.offset if stalled else None
        lines += [printable(source), *records.lines(messages, culprit, whole=whole), ""]
    # As bytes, so that a terminal's narrower encoding cannot spoil a record.
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())
    sys.stdout.buffer.flush()
    if excerpt.note:
        warn(excerpt.note)
    return messages
