"""A stage whose streamlet keeps state, and what an independent client sees of its changelog."""

import struct
import sys
from collections import defaultdict

from tests.support.kafka import Record
from tests.support.pipeline import Stage

COMPACT = {"cleanup.policy": "compact"}

COUNTER = """
class Counter(Streamlet):
    name = "counter"
    inlet = JsonInlet("in", schema_name="test.v1")
    out = JsonOutlet("out", schema_name="test.v1")
    count = State("count")
    padding = State("padding", into=bytes)
    alarm = Timer("alarm")

    def process_record(self, record):
        count = self.count.get(record, 0) + 1
        self.count.set(record, count)
        match record.value.split():
            case b"alarm", seconds:
                self.alarm.set(record, after=float(seconds))
            case b"pad", size:
                self.padding.set(record, os.urandom(int(size)))
            case b"slow", seconds:
                time.sleep(float(seconds))
        return self.out.emit(record, value=b"%d" % count)

    def on_timer(self, timer, record):
        if os.environ.get("BROKEN_TIMERS"):
            raise ValueError("cannot ring")
        return self.out.emit(record, value=b"rang at %d" % self.count.get(record))

serve(Counter())
"""


def program(source):
    return [sys.executable, "-c", f"import os, time\nfrom sidecar.sdk import *\n{source}"]


class StatefulStage(Stage):
    """Its changelog has the default name. A dead sidecar is soon given up, with its transaction."""

    def __init__(self, kafka, processes, folder, partitions=1, inlets=("in",), changelog=COMPACT):
        super().__init__(kafka, processes, folder, dict.fromkeys(inlets, partitions))
        self.changelog = f"{self.pipeline}.stage.changelog"
        kafka.create_topic(name=self.changelog, partitions=partitions, config=changelog)
        self.env |= {"FLOW_KAFKA_SESSION_TIMEOUT_MS": 2000, "FLOW_KAFKA_METADATA_MAX_AGE_MS": 1000}

    def count(self, keys, value="x"):
        self.send([Record(value, key) for key in keys])

    def outputs(self, at_least):
        """Each key's values, in order."""
        found = defaultdict(list)
        for record in self.read(at_least=at_least):
            found[record.key.decode()].append(record.value.decode())
        return found

    def kept(self):
        """By the changelog's key: its time and its bytes, read as docs/state.md says."""
        last = {record.key: record.value for record in self.kafka.read(self.changelog)}
        assert {value[0] for value in last.values() if value} <= {1}
        return {k: (struct.unpack_from(">q", v, 1)[0], v[9:]) for k, v in last.items() if v}
