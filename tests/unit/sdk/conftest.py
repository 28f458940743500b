import pytest

from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve


@pytest.fixture
def streamlet():
    """Makes a streamlet from a `process` function, with inlet `in` and outlets `out`, `other`."""

    def make(process, **members):
        ports = {
            "name": "subject",
            "inlet": JsonInlet("in", schema_name="a.v1"),
            "out": JsonOutlet("out", schema_name="a.v1"),
            "other": JsonOutlet("other", schema_name="a.v1"),
        }
        return type("Subject", (Streamlet,), {**ports, "process": process, **members})()

    return make


@pytest.fixture
def by_record(streamlet):
    """The same, from a `process_record` function."""
    return lambda function, **members: streamlet(
        Streamlet.process, process_record=function, **members
    )


@pytest.fixture
def served():
    """Serves a streamlet in this process until the test ends."""
    servers = []

    def start(streamlet, port=0, **options):
        servers.append(serve(streamlet, port=port, block=False, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop(0)
