"""Fixtures for every test: a real broker, and child processes."""

import contextlib
import functools
import os

import pytest

from tests.support.kafka import Kafka, SharedBroker
from tests.support.pipeline import Stage
from tests.support.processes import Processes
from tests.support.scripted import Served
from tests.support.versions import why_too_old

_BROKER_SOCKET = pytest.StashKey[str]()
_OUTPUT_SHOWN = 12_000


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.stash[_BROKER_SOCKET] = config.workerinput["broker_socket"]
    else:
        broker = SharedBroker()
        config.add_cleanup(broker.close)
        config.stash[_BROKER_SOCKET] = broker.address


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["broker_socket"] = node.config.stash[_BROKER_SOCKET]


def pytest_runtest_setup(item):
    if reason := why_too_old(item.originalname):
        pytest.skip(reason)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for child in (child for group in Processes.active for child in group.children):
            state = "running" if child.running else f"exited with {child.returncode}"
            title = f"{child.name} ({state}; {child.log})"
            report.sections.append((title, child.output[-_OUTPUT_SHOWN:]))
    return report


@pytest.fixture(scope="session")
def kafka(pytestconfig):
    """Apache Kafka, shared by all tests. TEST_KAFKA=host:port names one that already runs, and
    TEST_KAFKA_VERSION=2.8.2 starts another version."""
    return Kafka(
        os.environ.get("TEST_KAFKA") or SharedBroker.ask(pytestconfig.stash[_BROKER_SOCKET])
    )


@pytest.fixture
def processes(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("processes")) as started:
        yield started


@pytest.fixture
def new_stage(kafka, processes, tmp_path):
    """Makes a `Stage`: `new_stage(inlets={"in": 3}, outlets={"out": 2})`."""
    return functools.partial(Stage, kafka, processes, tmp_path)


@pytest.fixture
def scripted():
    with contextlib.closing(Served()) as served:
        yield served
