"""Watch a pipeline stall on a bad record, get fixed, and lose nothing."""

import sys

import typer

from sidecar.cli._local import InMemoryOption, reporting, until_stopped
from sidecar.cli._support import fail
from sidecar.local.demo import run_demo

app = typer.Typer()

_FLOW = (sys.executable, "-P", "-c", "from sidecar.cli.main import main; main()")


@app.command()
def demo(in_memory: InMemoryOption = False) -> None:
    """Run a two-stage pipeline on local Kafka. Exits 0 if what came out is what went in."""
    with reporting(), until_stopped():
        run_demo(_FLOW, in_memory=in_memory)
        print("\nNext, make a pipeline of your own: flow init my-pipeline")
        return
    fail("the demo was stopped before its end")
