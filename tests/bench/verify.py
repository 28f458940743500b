"""How long `flow verify` takes on large blueprints: `python -m tests.bench.verify`.

It prints the CPU seconds of the whole command, the least of three runs.
"""

import resource
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from tests.support.blueprints import ROUTER, Project
from tests.support.processes import FLOW


def blueprint(count, shape):
    def descriptor(n):
        return f"kind-{n}" if shape == "a descriptor each" else "router"

    def reader(n):
        return f"sgate-{n}.in" if shape == "every reader misspelt" else f"stage-{n}.in"

    lines = [f"streamlets.stage-{n} = {descriptor(n)}" for n in range(count)]
    topics = [range(count)] if shape == "all on one topic" else [[n] for n in range(count)]
    for number, writers in enumerate(topics):
        producers = ", ".join(f"stage-{n}.valid" for n in writers)
        consumers = ", ".join(reader((n + 1) % count) for n in writers)
        lines.append(f"topics.t{number} {{ producers = [{producers}], consumers = [{consumers}] }}")
    names = {descriptor(n) for n in range(count)}
    return "\n".join(lines), [replace(ROUTER, name=name) for name in names]


def cpu_seconds(command, exit_code):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    assert subprocess.run(command, capture_output=True).returncode == exit_code
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    for shape in ("a chain", "all on one topic", "a descriptor each", "every reader misspelt"):
        for count in (1_000, 10_000):
            with tempfile.TemporaryDirectory() as folder:
                body, descriptors = blueprint(count, shape)
                file = Project(Path(folder), body, descriptors=descriptors, text="").blueprint
                code = int("misspelt" in shape)
                least = min(cpu_seconds([*FLOW, "verify", file], code) for _ in range(3))
            print(f"{shape}, {count} streamlets: {least:.2f} s", flush=True)
