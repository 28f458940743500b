"""What must be in place before the daemon's libraries load."""

import os
import signal
import sys


def main() -> None:
    # As a container's first process we would otherwise ignore a stop that comes this early.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    # gRPC's core writes lines of its own to stderr, in among the JSON.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # kio imports hypothesis wherever it is installed, which costs 9 MiB.
    sys.modules["hypothesis"] = None  # type: ignore[assignment]

    from sidecar import daemon

    daemon.main()


if __name__ == "__main__":
    main()
