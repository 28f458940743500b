"""What the topics Job runs. Each argument is one topic as JSON.

It connects exactly as the sidecar does, creates the topics that are missing, and leaves the
others alone. It exits 1 on any failure, and Kubernetes then tries again.
"""

import asyncio
import json
import logging
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from sidecar.config import ConfigError, kinds, load_connection
from sidecar.config.settings import Connection
from sidecar.kafka.credentials import Credentials, CredentialsError
from sidecar.text.terminal import printable

_DEADLINE_SECONDS = 120
_BROKERS_DEFAULT = -1


def main(arguments: Sequence[str], environ: Mapping[str, str]) -> int:
    try:
        connection = load_connection(environ, "flow-create-topics")
        defaults = {key: _default(key, environ) for key in ("partitions", "replicas")}
        topics = [{"settings": {}, **defaults, **json.loads(text)} for text in arguments]
        problems = asyncio.run(asyncio.wait_for(_create(connection, topics), _DEADLINE_SECONDS))
    except ConfigError as error:
        problems = error.problems
    except TimeoutError:
        problems = ["the brokers did not answer in time"]
    except (KafkaError, CredentialsError, OSError) as error:
        problems = [f"cannot reach the brokers, or sign in to them: {error}"]
    for problem in problems:
        print(printable(problem), file=sys.stderr)
    return 1 if problems else 0


def _default(key: str, environ: Mapping[str, str]) -> int:
    text = environ.get(f"DEFAULT_{key.upper()}", "").strip()
    if not text:
        return _BROKERS_DEFAULT
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise ConfigError([f"{key} in the cluster's Secret must be a whole number above 0"])
    return int(text)


async def _create(connection: Connection, topics: list[dict[str, Any]]) -> list[str]:
    admin = AIOKafkaAdminClient(
        bootstrap_servers=kinds.SERVERS.show(connection.bootstrap_servers).split(","),
        client_id=connection.client_id,
        **await Credentials(connection.security).connection_arguments(),
    )
    try:
        await admin.start()
        # All of them: asking for one by name can make the broker create it, with its defaults.
        existing = {t["topic"]: len(t["partitions"]) for t in await admin.describe_topics()}
        for topic in topics:
            if (found := existing.get(topic["name"])) is not None:
                differs = topic["partitions"] not in (found, _BROKERS_DEFAULT)
                drift = f", with {found} partitions rather than {topic['partitions']}"
                print(f"{topic['name']}: exists{drift if differs else ''}")
        missing = [_new_topic(topic) for topic in topics if topic["name"] not in existing]
        answer: Any = await admin.create_topics(missing) if missing else None
    finally:
        await admin.close()
    problems = []
    for name, code, message in answer.topic_errors if answer else ():
        if code in (0, TopicAlreadyExistsError.errno):
            print(f"{name}: {'exists' if code else 'created'}")
        else:
            problems.append(f"{name}: not created: {message or for_code(code).message}")
    return problems


def _new_topic(topic: dict[str, Any]) -> NewTopic:
    new = NewTopic(topic["name"], 1, 1, topic_configs=topic["settings"])
    # Its constructor refuses -1, which brokers read as their own default.
    new.num_partitions, new.replication_factor = topic["partitions"], topic["replicas"]
    return new


if __name__ == "__main__":
    # The cause is printed once, at the end.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    sys.exit(main(sys.argv[1:], os.environ))
