"""Running `buf`, in a folder of our own that names no dependency, so that it fetches nothing."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from sidecar.contracts.schemas.model import SchemaError

_TIMEOUT_SECONDS = 120


def run_buf(folder: Path, *arguments: str) -> list[dict[str, Any]]:
    """What buf has to say about the files: each has a path, start_line, type and message."""
    scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", f"{os.name}_user")]
    program = shutil.which("buf", path=os.pathsep.join(scripts)) or shutil.which("buf")
    if not program:
        raise SchemaError("Protobuf needs the `buf` program, which the contracts extra installs")
    try:
        done = subprocess.run(
            [program, *arguments, "--error-format=json"],
            cwd=folder,
            env={"HOME": str(folder), "BUF_CACHE_DIR": str(folder / ".cache")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SchemaError(f"buf could not be run: {error}") from None
    output = done.stdout + done.stderr
    notes = [json.loads(line) for line in output.split("\n") if line.startswith("{")]
    if done.returncode and not notes:
        raise SchemaError(f"buf failed: {output.strip()[:500]}")
    return notes
