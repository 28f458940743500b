"""`flow topics create`, by the path that released manifests run with `python -m`."""

import sys

from sidecar.cli.topics import app

if __name__ == "__main__":
    app(["create", *sys.argv[1:]], prog_name="flow topics")
