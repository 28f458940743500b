"""A broker of any version of Kafka.

`python -m tests.support.versions 2.8.2 flow demo` runs a command with `--kafka` naming one.
"""

import contextlib
import os
import subprocess
import sys

from sidecar.local.kafka import KAFKA_VERSION, Cluster, classpath
from sidecar.ops.errors import CommandError
from tests.support.zookeeper import broker_on_zookeeper

SHARED_VERSION = os.environ.get("TEST_KAFKA_VERSION") or KAFKA_VERSION
# Or a record with a fixed timestamp would be deleted within a second, and race its test.
_PROPERTIES = {"log.retention.ms": -1}

# By a test's name: the first version that can run it, and what older ones lack.
_NEEDS = {
    "test_a_refused_emit_holds_the_commit_and_confirmed_ones_are_not_written_again": (
        "3.6",
        "the topic setting message.timestamp.before.max.ms",
    ),
}


def is_older(version, than):
    return [*map(int, version.split("."))] < [*map(int, than.split("."))]


def why_too_old(test):
    """Why the shared broker cannot run this test, or None if it can."""
    first, feature = _NEEDS.get(test, ("0", ""))
    if is_older(SHARED_VERSION, first):
        return f"Kafka {SHARED_VERSION} lacks {feature}, which came in {first}"
    return None


@contextlib.contextmanager
def broker_of(version):
    """Gives its `host:port`."""
    # First, so that it is what refuses a misspelt version.
    classpath(version=version)
    if is_older(version, "3.3"):
        with broker_on_zookeeper(version, _PROPERTIES) as address:
            yield address
    else:
        with Cluster(version=version, properties=_PROPERTIES) as cluster:
            yield cluster.bootstrap_servers


def main(version, *command):
    print(f"Starting Apache Kafka {version}.", flush=True)
    try:
        with broker_of(version) as address:
            return subprocess.run([*command, "--kafka", address]).returncode
    except CommandError as error:
        return "\n".join(error.problems)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
