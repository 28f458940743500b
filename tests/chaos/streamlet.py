"""The streamlet of the fault runs: `python streamlet.py JOURNAL POISON`.

It tags each emit with where it came from, and journals each batch as it starts and before it is
answered. While the file POISON names a partition, that partition's batches fail.
"""

import asyncio
import itertools
import json
import os
import struct
import sys
import time
from pathlib import Path

from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve

# In front of each emit's value: the journal's number, the batch's, the partition and the offset.
TAG = struct.Struct(">iiiq")
# So that a fault is likely to find batches in flight.
WORK_SECONDS = 0.06


def emit_count(offset):
    """A record in ten is skipped, and another has a second emit, without a key."""
    return {3: 0, 7: 2}.get(offset % 10, 1)


class Tagger(Streamlet):
    name = "stage"

    inlet = JsonInlet("in", schema_name="load.v1")
    keyed = JsonOutlet("keyed", schema_name="tagged.v1")
    unkeyed = JsonOutlet("unkeyed", schema_name="tagged.v1")

    def __init__(self, journal, poison):
        self._journal_number = int(journal.stem)
        # Unbuffered, so that a line outlives a SIGKILL.
        self._journal = os.open(journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._poison = poison
        self._batches = itertools.count()
        self._conversation = 0

    def configure(self, values):
        super().configure(values)
        self._conversation += 1

    async def process(self, batch):
        number, partition, offsets = next(self._batches), batch.partition, batch.offsets()
        self._note("started", number, self._conversation, partition, _runs(offsets))
        await asyncio.sleep(WORK_SECONDS)
        if self._poison.read_text() == str(partition):
            self._note("failed", number)
            raise ValueError("poisoned")

        tagged = [
            TAG.pack(self._journal_number, number, partition, offset) + value
            for offset, value in zip(offsets, batch.values(), strict=True)
        ]
        once = [index for index, offset in enumerate(offsets) if emit_count(offset) >= 1]
        twice = [index for index in once if emit_count(offsets[index]) == 2]
        emits = [
            self.keyed.forward(batch, once, values=[tagged[index] for index in once]),
            self.unkeyed.forward(
                batch, twice, keys=[None] * len(twice), values=[tagged[index] for index in twice]
            ),
        ]
        self._note("acknowledged", number)
        return emits

    def _note(self, *fields):
        os.write(self._journal, json.dumps([time.time(), *fields]).encode() + b"\n")


def _runs(offsets):
    """Each stretch of consecutive offsets, as [first, last + 1]."""
    runs = []
    for offset in offsets:
        if runs and runs[-1][1] == offset:
            runs[-1][1] += 1
        else:
            runs.append([offset, offset + 1])
    return runs


if __name__ == "__main__":
    serve(Tagger(Path(sys.argv[1]), Path(sys.argv[2])))
