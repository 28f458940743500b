"""What the Job from `flow generate` runs: `flow topics apply`, for a pod that has no blueprint.

Each argument is one topic as JSON. A failure exits 1, and Kubernetes tries again. Drift is only
reported, because trying again would not mend it.
"""

import json
import os
import re
import sys
from collections.abc import Sequence

from sidecar.blueprint import Topic
from sidecar.config import ConfigError, load_connection
from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError
from sidecar.ops.topics import create_missing, drift
from sidecar.text.terminal import printable


def main(arguments: Sequence[str]) -> None:
    defaults = {key: _cluster_default(key) for key in ("partitions", "replicas")}
    topics = [Topic(id="", **defaults | json.loads(text)) for text in arguments]
    with Client(load_connection(os.environ, "flow-create-topics")) as client:
        existing = client.topics()
        create_missing(client, topics)
        for topic in topics:
            print(f"{topic.name}: {'exists' if topic.name in existing else 'created'}")
        try:
            drifted = drift(client, [topic for topic in topics if topic.name in existing])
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
        raise ConfigError([f"{key} in the cluster's Secret must be a whole number above 0"])
    return int(text) if text else None


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (ConfigError, CommandError) as error:
        sys.exit("\n".join(map(printable, error.problems)))
