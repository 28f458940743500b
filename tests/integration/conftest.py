import threading

import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def proxy(kafka):
    with Proxy(kafka.bootstrap_servers) as started:
        yield started


@pytest.fixture
def gate():
    """An event for a streamlet or the proxy to wait on. It is set when the test ends."""
    event = threading.Event()
    yield event
    event.set()
