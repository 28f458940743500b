"""Run a Kafka broker on this machine, without Docker."""

import time
from pathlib import Path
from typing import Annotated

import typer

from sidecar.cli._local import InMemoryOption, reporting, until_stopped
from sidecar.cli._support import warn
from sidecar.local.kafka.broker import local_broker
from sidecar.local.sessions import announce
from sidecar.ops.sessions import Session

app = typer.Typer()


@app.command()
def kafka(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default, any free port.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep topics here from one run to the next.")
    ] = None,
    in_memory: InMemoryOption = False,
) -> None:
    """Run Apache Kafka on loopback until Ctrl-C, and print its address."""
    with (
        reporting(),
        until_stopped(),
        local_broker(warn, in_memory=in_memory, port=port, data=data) as broker,
        announce(Session(brokers=broker.address, owns_brokers=True)),
    ):
        print(broker.address, flush=True)
        warn("Ready. Ctrl-C stops it" + ("." if data else ", and its topics are then gone."))
        while True:
            broker.check()
            time.sleep(0.5)
