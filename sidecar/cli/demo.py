"""Watch a pipeline stall on a bad record, get fixed, and lose nothing."""

import sys
from typing import Annotated

import typer

from sidecar.cli._local import InMemoryOption, reporting, until_stopped
from sidecar.cli._support import fail
from sidecar.local.demo import run_demo

app = typer.Typer()

_FLOW = (sys.executable, "-P", "-c", "from sidecar.cli.main import main; main()")


@app.command()
def demo(
    in_memory: InMemoryOption = False,
    kafka: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Use this plaintext broker, and leave the demo's topics on it.",
        ),
    ] = None,
) -> None:
    """Run a two-stage pipeline on local Kafka. Exits 0 if what came out is what went in."""
    if kafka is not None and in_memory:
        raise typer.BadParameter("give this or --kafka, not both", param_hint="--in-memory")
    with reporting(), until_stopped():
        run_demo(_FLOW, in_memory=in_memory, kafka=kafka)
        print("\nNext, make a pipeline of your own: flow init my-pipeline")
        return
    fail("the demo was stopped before its end")
