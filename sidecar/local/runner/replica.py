"""One replica of a streamlet: its process and its sidecar's, like the two containers of a pod."""

import os
import shutil
import sys
import sysconfig
import time
from pathlib import Path

from sidecar.blueprint import Pipeline, Streamlet, sidecar_environment
from sidecar.descriptor import to_json
from sidecar.local.ports import LOOPBACK, free_port, is_listening
from sidecar.local.runner.child import Child, Log
from sidecar.local.runner.screen import Screen
from sidecar.local.status import get, read_status
from sidecar.ops.sessions import Session
from sidecar.ops.status import Status

STREAMLET_GRACE = 5.0
# A batch that is hung stays marked until the sidecar has seen its streamlet go.
_RESTART_AGAIN_AFTER = 3.0
# The daemon's exit codes for a refused streamlet and for bad settings.
REFUSED, MISCONFIGURED = 1, 2

# A developer who has just fixed a streamlet should not wait out a production backoff.
_SIDECAR_DEFAULTS = {"FLOW_RECONNECT_MAX_BACKOFF": "2s", "FLOW_LOG_FORMAT": "console"}
_SCRIPTS = sysconfig.get_path("scripts")
_ALWAYS_INHERITED = ("FLOW_LOG_", "FLOW_KERNEL")
_CONNECTION_INHERITED = ("FLOW_KAFKA_", "FLOW_CONNECTION_CONFIG")


def arguments(streamlet: Streamlet) -> list[str]:
    """Its command. `python` and `flow` are ours, even if our environment is not on the PATH."""
    program, *rest = streamlet.command or ("",)
    ours = {"python": sys.executable, "flow": shutil.which("flow", path=_SCRIPTS)}
    return [ours.get(program) or program, *rest]


def _inherited(*prefixes: str) -> dict[str, str]:
    """Our environment, less the `FLOW_` variables that were meant for some other process."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("FLOW_") or name.startswith((*_ALWAYS_INHERITED, *prefixes))
    }


class Replica:
    def __init__(
        self,
        label: str,
        pipeline: Pipeline,
        streamlet: Streamlet,
        session: Session,
        *,
        folder: Path,
        screen: Screen,
        log: Log,
    ) -> None:
        self.label = label
        self.name = streamlet.name
        process_port, metrics_port = free_port(), free_port()
        self.address = f"{LOOPBACK}:{metrics_port}"
        self._process_port = process_port
        self._screen = screen
        self._hung_at = -_RESTART_AGAIN_AFTER

        folder.mkdir()
        (folder / "descriptor.json").write_text(to_json(streamlet.descriptor), encoding="utf-8")
        own = {
            # Output would otherwise wait in a buffer, and a quick edit could meet stale bytecode.
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            # A `go run` that is stopped leaves its work folder behind.
            "GOTMPDIR": str(folder),
            **_inherited("FLOW_REGISTRY_"),
            **streamlet.container.env,
            "FLOW_PROCESS_PORT": str(process_port),
        }
        self.streamlet = Child(
            label, arguments(streamlet), own, streamlet.directory, log=log, note=screen.note
        )
        sidecar = {
            **_SIDECAR_DEFAULTS,
            **_inherited(*(() if session.owns_brokers else _CONNECTION_INHERITED)),
            **streamlet.sidecar_container.env,
            **sidecar_environment(pipeline, streamlet.name, brokers=session.brokers),
            "FLOW_CONFIG_DIR": str(folder),
            "FLOW_STATE_DIR": str(folder),
            "FLOW_PROCESS_ADDRESS": f"{LOOPBACK}:{process_port}",
            "FLOW_METRICS_HOST": LOOPBACK,
            "FLOW_METRICS_PORT": str(metrics_port),
        }
        if streamlet.descriptor.needs_store:
            # Two replicas cannot share the folder that the blueprint may name.
            sidecar["FLOW_STORE_DIR"] = str(folder / "store")
        self.sidecar = Child(
            f"{label} sidecar",
            # -P, so that a `sidecar.py` in the user's folder is not taken for ours.
            [sys.executable, "-P", "-m", "sidecar"],
            sidecar,
            Path(),
            log=log,
            note=screen.note,
            final_codes=(REFUSED, MISCONFIGURED),
        )

    def is_listening(self) -> bool:
        """Whether the streamlet is up. One that is making way for a restart does not count."""
        is_current = self.streamlet.running and not self.streamlet.stopping
        return is_current and is_listening(self._process_port)

    def ask(self) -> tuple[Status | None, bool]:
        """The sidecar's status, and whether it says that the streamlet has hung."""
        status = read_status(self.address)
        probe = status and get(self.address, "/streamletz")
        return status, bool(probe and probe[0] >= 500)

    def restart_hung_streamlet(self) -> None:
        now = time.monotonic()
        if self.streamlet.running and now - self._hung_at >= _RESTART_AGAIN_AFTER:
            self._hung_at = now
            self._screen.note(f"{self.label} has hung on a batch; restarting it")
            self.streamlet.restart(grace=0.5)
