"""What the commands that run or talk to Kafka share."""

import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._support import fail
from sidecar.ops.errors import CommandError

TopicArgument = Annotated[
    str,
    typer.Argument(metavar="TOPIC", help="A topic's id in the blueprint, or its name in Kafka."),
]
BlueprintOption = Annotated[
    Path | None,
    typer.Option(
        "--blueprint",
        metavar="FILE",
        help="Where to look up names. By default, blueprint.conf if there is one.",
    ),
]
KafkaOption = Annotated[
    str | None,
    typer.Option(
        "--kafka",
        metavar="HOST:PORT",
        help="The brokers. By default FLOW_BOOTSTRAP_SERVERS, or those of a running 'flow run'.",
    ),
]
InMemoryOption = Annotated[
    bool, typer.Option("--in-memory", help="Use librdkafka's in-memory broker, not Apache Kafka.")
]


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except CommandError as error:
        fail(error.problems)


@contextlib.contextmanager
def until_stopped() -> Iterator[None]:
    """For a command whose normal end is Ctrl-C, SIGTERM or the closing of its terminal."""
    stopping = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Not under nohup.
        stopping.append(signal.SIGHUP)
    with contextlib.ExitStack() as restore, contextlib.suppress(KeyboardInterrupt):
        for number in stopping:
            previous = signal.signal(number, signal.default_int_handler)
            restore.callback(signal.signal, number, previous)
        yield
