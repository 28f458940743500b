"""Create a blueprint's topics, and report those that have drifted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sidecar.blueprint import Topic
from sidecar.cli._local import KafkaOption, reporting
from sidecar.cli._support import BlueprintArgument, ConfOption, fail, warn
from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError
from sidecar.ops.target import blueprint_topics, connection_for
from sidecar.ops.topics import create, drift
from sidecar.text.names import did_you_mean
from sidecar.text.terminal import printable

app = typer.Typer(no_args_is_help=True)


@app.callback()
def topics() -> None:
    """Look after a blueprint's topics."""


@app.command()
def apply(
    blueprint: BlueprintArgument,
    conf: ConfOption = None,
    kafka: KafkaOption = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the topics on this cluster.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Create nothing.")] = False,
) -> None:
    """Create the managed topics that are missing. Exits 1 if one is refused or has drifted.

    It never alters or deletes a topic, and leaves unmanaged ones alone.
    """
    with reporting():
        chosen = _chosen(blueprint, conf or (), cluster, kafka)
        connections = [connection_for(topic, blueprint, kafka) for topic in chosen]
        in_order = True
        for index, connection in enumerate(connections):
            if connection in connections[:index]:
                continue
            there = [t for t, each in zip(chosen, connections, strict=True) if each == connection]
            with Client(connection) as client:
                in_order &= _apply(client, there, dry_run)
    if not in_order:
        raise typer.Exit(1)


def _chosen(
    blueprint: Path, confs: Sequence[Path], cluster: str | None, kafka: str | None
) -> list[Topic]:
    managed = [topic for topic in blueprint_topics(blueprint, confs).values() if topic.managed]
    if cluster is not None:
        named = {topic.cluster for topic in managed if topic.cluster}
        if cluster not in named:
            raise CommandError(f"no managed topic is on '{cluster}'{did_you_mean(cluster, named)}")
        return [topic for topic in managed if topic.cluster == cluster]
    clusters = sorted({t.cluster for t in managed if t.cluster and not t.bootstrap_servers})
    if len(clusters) > 1 and kafka is None:
        fail(f"the topics are on several clusters; choose with --cluster: {', '.join(clusters)}")
    if not managed:
        warn("the blueprint manages no topic")
    return managed


def _apply(client: Client, wanted: Sequence[Topic], dry_run: bool) -> bool:
    existing = client.topics()
    missing = {topic.name: topic for topic in wanted if topic.name not in existing}
    refused = create(client, list(missing.values()), dry_run=dry_run)
    differences = drift(client, [topic for topic in wanted if topic.name in existing])
    for name in dict.fromkeys(topic.name for topic in wanted):
        if name in refused:
            warn(f"{name}: cannot be created: {refused[name]}")
        elif name in missing:
            print(f"{name}: {'would be created' if dry_run else 'created'}")
        elif not differences[name]:
            print(f"{name}: up to date")
        for difference in differences.get(name, ()):
            print(printable(f"{name}: drifted: {difference}"))
    return not refused and not any(differences.values())
