"""Run a whole pipeline on this machine."""

import contextlib
import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sidecar.blueprint import Pipeline
from sidecar.cli._local import InMemoryOption, reporting, until_stopped
from sidecar.cli._support import BlueprintArgument, ConfOption, DescriptorsOption, verified_pipeline
from sidecar.local.kafka.broker import LocalBroker, local_broker
from sidecar.local.runner import Runner, Screen, check_commands, labels, prepare_topics
from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError
from sidecar.ops.sessions import Session
from sidecar.ops.target import connection_to
from sidecar.text.names import did_you_mean

app = typer.Typer()


@app.command()
def run(
    blueprint: BlueprintArgument,
    descriptors: DescriptorsOption = None,
    conf: ConfOption = None,
    command: Annotated[
        list[str] | None,
        typer.Option(metavar="STREAMLET=COMMAND", help="How to start a streamlet. Repeat it."),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Restart a streamlet when its source changes.")
    ] = False,
    kafka: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Use these brokers, and start none.")
    ] = None,
    in_memory: InMemoryOption = False,
) -> None:
    """Verify BLUEPRINT, start Kafka, and run every streamlet with its sidecar until Ctrl-C."""
    if kafka is not None and in_memory:
        raise typer.BadParameter("give this or --kafka, not both", param_hint="--in-memory")
    pipeline = _with_commands(verified_pipeline(blueprint, descriptors, conf), command or ())
    screen = Screen([label for each in pipeline.streamlets.values() for label in labels(each)])
    with reporting(), until_stopped(), contextlib.ExitStack() as running:
        check_commands(pipeline)
        if kafka is None:
            broker = running.enter_context(local_broker(screen.note, in_memory=in_memory))
            if broker.node is None:
                _refuse_exactly_once(pipeline)
        else:
            broker = LocalBroker(kafka)
        session = Session(brokers=broker.address, owns_brokers=kafka is None)
        with Client(connection_to(broker.address, local=session.owns_brokers)) as client:
            # On our own broker, nobody else is going to create the unmanaged ones.
            prepare_topics(client, pipeline, unmanaged_too=session.owns_brokers)
        screen.note(f"Kafka is at {broker.address}.")

        running.enter_context(screen)
        runner = running.enter_context(Runner(pipeline, session, screen, watch=watch))
        announced = False
        while not screen.closed:
            runner.tend()
            broker.check()
            if runner.ready and not announced:
                screen.note(f"Pipeline {pipeline.name} is running. Ctrl-C stops it.")
                announced = True


def _refuse_exactly_once(pipeline: Pipeline) -> None:
    for name, streamlet in pipeline.streamlets.items():
        if streamlet.replicas and streamlet.changelog:
            raise CommandError(
                f"streamlet '{name}' has state or timers, so it runs exactly once, which the "
                "in-memory broker cannot do: use Apache Kafka, which needs Java 17 and Maven, "
                "or give --kafka HOST:PORT"
            )
        if streamlet.replicas and streamlet.is_exactly_once:
            raise CommandError(
                f"streamlet '{name}' runs exactly once, which the in-memory broker cannot do: "
                f"use Apache Kafka, or set flow.streamlets.{name}.sidecar.guarantee = at-least-once"
            )


def _with_commands(pipeline: Pipeline, commands: Sequence[str]) -> Pipeline:
    streamlets = dict(pipeline.streamlets)
    for written in commands:
        name, _, text = written.partition("=")
        try:
            words = tuple(shlex.split(text))
        except ValueError as error:
            raise typer.BadParameter(f"{written!r}: {error}", param_hint="--command") from None
        if not words:
            problem = f"{written!r} is not STREAMLET=COMMAND"
            raise typer.BadParameter(problem, param_hint="--command")
        if name not in streamlets:
            problem = f"there is no streamlet {name!r}{did_you_mean(name, streamlets)}"
            raise typer.BadParameter(problem, param_hint="--command")
        # Paths typed at a prompt are relative to the prompt's folder.
        streamlets[name] = dataclasses.replace(streamlets[name], command=words, directory=Path())
    return dataclasses.replace(pipeline, streamlets=streamlets)
