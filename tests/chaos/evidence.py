"""A finished run's `History`, from the topics and the journals. No sidecar is asked."""

import json
import struct
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain

from tests.chaos.brokers import OFFSETS_TOPIC, PATIENCE
from tests.chaos.streamlet import TAG, emit_count
from tests.support.history import Commit, Delivery, History, Output, Violation, check

CHANGED = "emit that differs from its record"


@dataclass
class Evidence:
    history: History
    violations: list[Violation]
    # By the sidecar's build.
    emits_written: Counter
    # As `Rig.moves`.
    moves: list[tuple[str, float]]

    @property
    def records(self):
        return sum(map(len, self.history.inputs.values()))

    @property
    def repeated_emits(self):
        outputs = self.history.outputs
        return len(outputs) - len({(each.source, each.offset, each.index) for each in outputs})


def gather(rig):
    def read(topic):
        return rig.kafka.read(topic, timeout=5 * PATIENCE)

    topics = rig.stage.topics
    inputs = defaultdict(dict)
    for record in read(topics["in"]):
        inputs[record.partition][record.offset] = record

    outputs, changed, by_journal = [], [], Counter()
    for index, outlet in enumerate(["keyed", "unkeyed"]):
        for record in read(topics[outlet]):
            journal, batch, partition, offset = TAG.unpack_from(record.value)
            at = record.timestamp / 1000
            output = Output(outlet, record.key, partition, offset, (journal, batch), at, index)
            outputs.append(output)
            by_journal[journal] += 1
            source = inputs[partition][offset]
            expected = source.key if outlet == "keyed" else None, source.value
            if (record.key, record.value[TAG.size :]) != expected:
                changed.append(Violation(CHANGED, str(output)))

    history = History(
        inputs={partition: list(records) for partition, records in inputs.items()},
        arrivals={p: [r.timestamp / 1000 for r in each.values()] for p, each in inputs.items()},
        deliveries=[each for journal in rig.journals for each in _deliveries(journal)],
        outputs=outputs,
        commits=list(commits_in(read(OFFSETS_TOPIC), rig.stage.group(), topics["in"])),
        faults=rig.faults,
        emit_count=lambda _, offset: emit_count(offset),
        started=rig.started,
        clock_error=0.002,
    )
    emits_written = Counter()
    for journal, build in rig.journals.items():
        emits_written[build] += by_journal[int(journal.stem)]
    return Evidence(history, check(history) + changed[:5], emits_written, rig.moves)


def _deliveries(journal):
    process, batches = int(journal.stem), {}
    for line in journal.read_text().split("\n")[:-1]:
        at, event, number, *details = json.loads(line)
        if event == "started":
            conversation, partition, runs = details
            offsets = list(chain.from_iterable(range(*run) for run in runs))
            batches[number] = Delivery(
                (process, number), (process, conversation), partition, offsets, at
            )
        else:
            batches[number].ended, batches[number].acknowledged = at, event == "acknowledged"
    return batches.values()


def commits_in(records, group, topic):
    """An offset's key is type 1, group, topic, partition. Its value is a version, the offset..."""
    names = b"".join(struct.pack(">h", len(name)) + name.encode() for name in (group, topic))
    prefix = struct.pack(">h", 1) + names
    for record in records:
        if record.key.startswith(prefix):
            (partition,) = struct.unpack_from(">i", record.key, len(prefix))
            _, offset = struct.unpack_from(">hq", record.value)
            yield Commit(partition, offset, record.timestamp / 1000)
