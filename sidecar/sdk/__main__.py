"""`python -m sidecar.sdk module:Class` serves a streamlet."""

import argparse
import inspect
import os
import sys
from functools import partial

from sidecar.descriptor import DescriptorError
from sidecar.sdk import describe
from sidecar.sdk._address import listen_address, require_free
from sidecar.sdk._loading import LoadError, load_streamlet, make_streamlet
from sidecar.sdk._server import new_server, serve_until_stopped
from sidecar.text.terminal import printable


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m sidecar.sdk", description="Serve a streamlet until SIGTERM or Ctrl-C."
    )
    parser.add_argument("target", metavar="STREAMLET", help="module:Class or path/to/file.py:Class")
    parser.add_argument("--port", type=int, help="by default FLOW_PROCESS_PORT, or 9010")
    parser.add_argument("--workers", type=int, default=32, help="threads for batches (32)")
    parser.add_argument("--processes", type=int, help="by default the streamlet's own, or 1")
    options = parser.parse_args()
    for name in ("workers", "processes"):
        if (count := getattr(options, name)) is not None and count < 1:
            parser.error(f"--{name} must be at least 1")
    # What is wrong with the command gets one line. What the streamlet raises keeps its traceback.
    try:
        streamlet = load_streamlet(options.target)
        describe(streamlet)
        require_free(listen_address(options.port, os.environ))
    except (LoadError, DescriptorError, ValueError, OSError) as error:
        sys.exit(printable(str(error)))
    try:
        inspect.signature(streamlet).bind()
    except TypeError:
        sys.exit(f"{streamlet.__name__} takes arguments: build it yourself, and call serve()")
    # Each worker process builds its own, so nothing in it has to bear pickling.
    instance, another = streamlet(), partial(make_streamlet, options.target)
    try:
        server = new_server(instance, another, options.port, options.workers, options.processes)
    except ValueError as error:
        sys.exit(printable(str(error)))
    serve_until_stopped(server)


if __name__ == "__main__":
    main()
