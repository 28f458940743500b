"""When the event cannot be posted. The heavy tests post one to a real API server."""

import asyncio
import socket

import pytest

from sidecar.observability import pod_events
from sidecar.observability.pod_events import PodEvents
from tests.support.certificates import Identity


@pytest.fixture
def silent_server(monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.getsockname()[1]))
        monkeypatch.setenv("FLOW_SERVICE_ACCOUNT_DIR", str(tmp_path))
        (tmp_path / "ca.crt").write_text(Identity("authority").pem)
        yield server


def post():
    asyncio.run(PodEvents("pod", "shop", "router").partition_stalled("stuck"))


def test_without_a_service_account_nothing_happens(silent_server, caplog):
    post()
    silent_server.setblocking(False)
    with pytest.raises(BlockingIOError):
        silent_server.accept()
    assert caplog.messages == []


@pytest.mark.parametrize("fault", ["silent", "closed", "two-line token"])
def test_a_failure_is_one_warning(silent_server, tmp_path, monkeypatch, caplog, fault):
    monkeypatch.setattr(pod_events, "_DEADLINE_SECONDS", 0.1)
    (tmp_path / "token").write_text("hunter2\nx" if "token" in fault else "hunter2")
    if fault == "closed":
        silent_server.close()
    post()
    [message] = caplog.messages
    assert message.startswith("could not post the PartitionStalled event: ")
    assert "hunter2" not in message
