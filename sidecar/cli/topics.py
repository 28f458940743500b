"""Create a blueprint's topics, and report those that have drifted."""

import contextlib
import json
import os
import re
from collections.abc import Sequence
from typing import Annotated

import typer

from sidecar.blueprint import Topic
from sidecar.blueprint.load import load_topics_to_create
from sidecar.cli._local import KafkaOption, reporting
from sidecar.cli._support import BlueprintArgument, ConfOption, DescriptorsOption, fail, warn
from sidecar.config import ConfigError, load_connection
from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError
from sidecar.ops.target import connection_for, reading_blueprint
from sidecar.ops.topics import create, create_missing, drift
from sidecar.text.names import did_you_mean
from sidecar.text.terminal import printable

# Typer's own tracebacks can show credentials, and `_create_topics` runs this app by itself.
app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def topics() -> None:
    """Look after a blueprint's topics."""


@app.command()
def apply(
    blueprint: BlueprintArgument,
    descriptors: DescriptorsOption = None,
    conf: ConfOption = None,
    kafka: KafkaOption = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the topics on this cluster.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Create nothing.")] = False,
) -> None:
    """Create the missing managed topics and changelogs. Exits 1 if one is refused or has drifted.

    It never alters or deletes a topic, and leaves unmanaged ones alone.
    """
    with reporting():
        with reading_blueprint():
            every, undescribed = load_topics_to_create(blueprint, descriptors, conf or ())
        chosen = _chosen(every, cluster, kafka)
        if undescribed:
            warn(
                f"note: found no valid descriptor for {', '.join(undescribed)}. With state, timers "
                "or tables, a streamlet's topics depend on it: give --descriptors"
            )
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


@app.command("create")
def create_from_json(
    documents: Annotated[
        list[str],
        typer.Argument(
            metavar="JSON...", help="Each topic's name, partitions, replicas and settings."
        ),
    ],
) -> None:
    """What the Job from 'flow generate' runs: 'apply', for a pod that has no blueprint.

    Drift is only reported, because Kubernetes would try again in vain.
    """
    with reporting():
        partitions, replicas = map(_cluster_default, ("partitions", "replicas"))
        wanted = [_from_json(text, partitions, replicas) for text in documents]
        try:
            connection = load_connection(os.environ, "flow-create-topics")
        except ConfigError as error:
            fail(error.problems)
        with Client(connection) as client:
            existing = client.topics()
            create_missing(client, wanted, partitions)
            for topic in wanted:
                print(f"{topic.name}: {'exists' if topic.name in existing else 'created'}")
            try:
                drifted = drift(client, [topic for topic in wanted if topic.name in existing])
            except CommandError as error:
                # The right to create topics does not include the right to read their settings.
                print(printable(f"drift is not checked: {error}"))
                return
    for name, differences in drifted.items():
        for difference in differences:
            print(printable(f"{name}: drifted: {difference}"))


def _cluster_default(key: str) -> int | None:
    text = os.environ.get(f"DEFAULT_{key.upper()}", "").strip()
    if text and not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        fail(f"{key} in the cluster's Secret must be a whole number above 0")
    return int(text) if text else None


def _from_json(text: str, partitions: int | None, replicas: int | None) -> Topic:
    with contextlib.suppress(ValueError, TypeError):
        given = json.loads(text)
        # The count of the others comes before the cluster's default.
        count = None if "copartitioned" in given else partitions
        defaults = {"partitions": count, "replicas": replicas}
        match fields := {"settings": {}, "copartitioned": []} | defaults | given:
            case {
                "name": str(),
                "partitions": int() | None,
                "replicas": int() | None,
                "settings": dict(settings),
                "copartitioned": list(names),
                **unknown,
            } if not unknown and all(isinstance(x, str) for x in (*settings.values(), *names)):
                return Topic(id="", **fields | {"copartitioned": tuple(names)})
    example = '{"name": "a", "partitions": 3, "settings": {"retention.ms": "1000"}}'
    raise typer.BadParameter(f"{text!r} is not a topic such as {example}")


def _chosen(topics: Sequence[Topic], cluster: str | None, kafka: str | None) -> list[Topic]:
    managed = [topic for topic in topics if topic.managed]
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
