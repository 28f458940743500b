"""How the commands in one terminal find the `flow run` or `flow kafka` in another.

Each writes a file in the user's state folder and holds a lock on it. A file that nobody holds,
such as one left by a power cut, is ignored.
"""

import contextlib
import dataclasses
import fcntl
import json
import os
from collections.abc import Sequence
from pathlib import Path


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Session:
    brokers: str
    # False when it was given brokers, which may then need the user's credentials.
    owns_brokers: bool
    # The blueprint's resolved path, and each sidecar's `host:port`. `flow kafka` has neither.
    blueprint: str | None = None
    sidecars: Sequence[str] = ()


def state_folder() -> Path:
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(base, "streamlet-sidecar")


def running() -> list[Session]:
    sessions = []
    for path in sorted(state_folder().glob("session-*/session.json")):
        # It may have just ended, or be another version's.
        with contextlib.suppress(OSError, ValueError, TypeError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                sessions.append(Session(**json.load(file)))
    return sessions


def running_blueprint(blueprint: Path) -> list[Session]:
    return [session for session in running() if session.blueprint == str(blueprint.resolve())]
