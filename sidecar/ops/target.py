"""Which topic a command means, and on which brokers."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sidecar.blueprint import BlueprintError, Topic, load_topics
from sidecar.blueprint.load import load_topics_to_create
from sidecar.config import ConfigError, load_connection
from sidecar.config.settings import Connection
from sidecar.config.variables import property_variable
from sidecar.ops import sessions
from sidecar.ops.errors import CommandError

DEFAULT_BLUEPRINT = Path("blueprint.conf")
_CLIENT_ID = "flow"
_SERVERS = "FLOW_BOOTSTRAP_SERVERS"


@contextlib.contextmanager
def reading_blueprint() -> Iterator[None]:
    try:
        yield
    except BlueprintError as error:
        raise CommandError(*error.problems) from None


def chosen_blueprint(given: Path | None, confs: Sequence[Path]) -> Path | None:
    return given or (DEFAULT_BLUEPRINT if confs or DEFAULT_BLUEPRINT.exists() else None)


def find_topic(
    wanted: str,
    blueprint: Path | None,
    confs: Sequence[Path],
    kafka: str | None,
    *,
    or_local: bool = True,
    to_create: bool = False,
) -> tuple[Topic, Connection]:
    """`wanted` is an id in the blueprint, or else a topic's name in Kafka."""
    blueprint = chosen_blueprint(blueprint, confs)
    with reading_blueprint():
        if blueprint and to_create:
            every, _ = load_topics_to_create(blueprint, None, confs)
            topics: Mapping[str, Topic] = {topic.id: topic for topic in every}
        else:
            topics = load_topics(blueprint, confs) if blueprint else {}
    by_name = {topic.name: topic for topic in topics.values()}
    topic = topics.get(wanted) or by_name.get(wanted) or Topic(id=wanted, name=wanted)
    return topic, connection_for(topic, blueprint, kafka, or_local=or_local)


def connection_for(
    topic: Topic | None, blueprint: Path | None, kafka: str | None, *, or_local: bool = True
) -> Connection:
    """`--kafka`, else the environment, else this blueprint's `flow run`, else the blueprint.

    As in a sidecar, a topic's own address wins over the environment's. With none of these, it is
    the local broker, if just one runs. Without `or_local`, no local broker is ever chosen.
    """
    if kafka is not None:
        return connection_to(kafka)
    from_environment = os.environ.get(_SERVERS)
    runs = sessions.running_blueprint(blueprint) if blueprint and or_local else []
    if runs and not from_environment:
        return _connection_of(runs)
    if servers := (topic and topic.bootstrap_servers) or from_environment:
        properties = topic.connection_config if topic else {}
        own = {property_variable(name): value for name, value in properties.items()}
        return _load({**os.environ, **own, _SERVERS: servers})
    if not or_local:
        raise CommandError(f"say which brokers to use: give --kafka HOST:PORT, or set {_SERVERS}")
    return _connection_of([session for session in sessions.running() if session.owns_brokers])


def connection_to(brokers: str, *, local: bool = False) -> Connection:
    """A `local` broker is one of ours, which takes no credentials."""
    try:
        return _load({**({} if local else os.environ), _SERVERS: brokers})
    except CommandError as error:
        raise CommandError(*(p.replace(_SERVERS, "--kafka") for p in error.problems)) from None


def _connection_of(candidates: Sequence[sessions.Session]) -> Connection:
    addresses = sorted({session.brokers for session in candidates})
    if not addresses:
        raise CommandError(
            f"no Kafka to talk to: start flow run or flow kafka, give --kafka HOST:PORT, "
            f"or set {_SERVERS}"
        )
    if len(addresses) > 1:
        raise CommandError(f"choose a broker with --kafka: {' and '.join(addresses)} are running")
    return connection_to(addresses[0], local=candidates[0].owns_brokers)


def _load(environ: Mapping[str, str]) -> Connection:
    try:
        return load_connection(environ, _CLIENT_ID)
    except ConfigError as error:
        raise CommandError(*error.problems) from None
