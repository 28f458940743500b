"""Making a `flow run` or `flow kafka` known to other commands: see `ops/sessions.py`."""

import contextlib
import dataclasses
import fcntl
import json
from collections.abc import Iterator

from sidecar.local.tether import scratch_folder
from sidecar.ops.sessions import Session, state_folder


@contextlib.contextmanager
def announce(session: Session) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        # On a read-only home everything still runs, and the other commands need `--kafka`.
        with contextlib.suppress(OSError):
            state_folder().mkdir(parents=True, exist_ok=True)
            folder = cleanup.enter_context(scratch_folder("session-", state_folder()))
            file = cleanup.enter_context((folder / "draft").open("w"))
            fcntl.flock(file, fcntl.LOCK_EX)
            json.dump(dataclasses.asdict(session), file)
            file.flush()
            (folder / "draft").rename(folder / "session.json")
        yield
