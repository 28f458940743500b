"""Commands that start the real daemon in unusual surroundings."""

import sys
import textwrap

from tests.support.processes import SIDECAR


def sidecar_after(source):
    """The daemon, in a Python that has first run `source`."""
    lines = ["import os, signal, sys, time", textwrap.dedent(source)]
    return [sys.executable, "-c", "\n".join([*lines, "import sidecar.__main__ as m; m.main()"])]


def redirected(redirections, command=SIDECAR):
    return ["/bin/sh", "-c", f'exec "$@" {redirections}', "sh", *command]
