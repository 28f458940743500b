"""A long stall as a Kubernetes event, where `kubectl describe pod` shows it.

This is a courtesy: the log and the metrics say the same. So it never raises, never holds up the
event loop or an exit, and does nothing outside a cluster.
"""

import asyncio
import base64
import contextlib
import json
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"

_DEADLINE_SECONDS = 5.0
# The API server refuses a longer note.
_NOTE_MAX_BYTES = 1024
_MAX_QUEUED = 256

_log = logging.getLogger(__name__)


class PodEvents:
    def __init__(self, pod_name: str | None, namespace: str | None, streamlet: str) -> None:
        self._pod_name = pod_name or ""
        self._namespace = namespace or ""
        self._streamlet = streamlet
        self._host = os.environ.get("KUBERNETES_SERVICE_HOST", "")
        self._port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
        self._account = Path(os.environ.get("FLOW_SERVICE_ACCOUNT_DIR") or SERVICE_ACCOUNT_DIR)
        self._notes: asyncio.Queue[str] = asyncio.Queue(_MAX_QUEUED)
        # Not the loop's executor, whose threads the Kafka client needs.
        self._thread = ThreadPoolExecutor(1, "pod-events")

    def enqueue(self, note: str) -> None:
        """The note is dropped if the API server is too far behind."""
        with contextlib.suppress(asyncio.QueueFull):
            self._notes.put_nowait(note[:_NOTE_MAX_BYTES])

    async def run(self) -> None:
        while True:
            await self.partition_stalled(await self._notes.get())

    async def partition_stalled(self, note: str) -> None:
        if not (self._pod_name and self._namespace and self._host):
            return
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._post, note)
        except Exception as error:
            cause = str(error) or type(error).__name__
            _log.warning("could not post the PartitionStalled event: %s", cause)

    def _post(self, note: str) -> None:
        import http.client
        import ssl

        try:
            # Read each time, because the kubelet replaces it before it expires.
            token = (self._account / "token").read_text().strip()
        except FileNotFoundError:
            return
        if not token.isprintable():
            # http.client would refuse it too, but quote it in the error.
            raise ValueError("the service account's token is malformed")
        connection = http.client.HTTPSConnection(
            self._host,
            int(self._port),
            timeout=_DEADLINE_SECONDS,
            context=ssl.create_default_context(cafile=self._account / "ca.crt"),
        )
        with contextlib.closing(connection):
            connection.request(
                "POST",
                f"/apis/events.k8s.io/v1/namespaces/{quote(self._namespace, safe='')}/events",
                body=json.dumps(self._event(note, _pod_uid(token))),
                headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            )
            response = connection.getresponse()
        if response.status >= 300:
            raise OSError(f"the API server answered {response.status} {response.reason}")

    def _event(self, note: str, pod_uid: str | None) -> dict[str, object]:
        return {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": f"{self._streamlet}.{time.time_ns():x}"},
            "eventTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "type": "Warning",
            "reason": "PartitionStalled",
            "action": "Deliver",
            "note": note.encode(errors="replace")[:_NOTE_MAX_BYTES].decode(errors="ignore"),
            "regarding": {
                "apiVersion": "v1",
                "kind": "Pod",
                "name": self._pod_name,
                "namespace": self._namespace,
                "uid": pod_uid,
            },
            "reportingController": "streamlet-sidecar",
            "reportingInstance": self._pod_name[:128],
        }


def _pod_uid(token: str) -> str | None:
    """`kubectl describe` finds events by the pod's uid, and the pod's own token carries it."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return str(claims["kubernetes.io"]["pod"]["uid"])
    except (ValueError, LookupError, TypeError):
        return None
