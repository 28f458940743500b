"""What must be in place before the daemon's libraries load."""

import atexit
import os
import signal
import sys

from sidecar.observability import streams


def main() -> None:
    # As a container's first process we would otherwise ignore a stop that comes this early.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # nohup starts us with SIGHUP ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: os._exit(0))
    # If stderr is closed, a socket would get its number, and then the log.
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(spare)
    streams.make_nonblocking("stderr")
    atexit.register(streams.drain)
    # gRPC's core writes lines of its own to stderr, in among the JSON.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # kio imports hypothesis wherever it is installed, which costs 9 MiB.
    sys.modules["hypothesis"] = None  # type: ignore[assignment]
    # structlog does the same with rich, for 4 MiB. A user's token provider may still want it.
    sys.modules["rich"] = None  # type: ignore[assignment]
    import structlog  # noqa: F401

    del sys.modules["rich"]

    from sidecar import daemon

    daemon.main()


if __name__ == "__main__":
    main()
