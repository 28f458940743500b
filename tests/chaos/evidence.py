"""A finished run's `History`, from the topics and the journals. No sidecar is asked."""

import json
import struct
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain

from tests.chaos.brokers import OFFSETS_TOPIC, PATIENCE
from tests.chaos.streamlet import TAG, emit_count
from tests.support.history import Commit, Delivery, History, Output, Violation, check
from tests.support.java_client import JavaClient

CHANGED = "emit that differs from its record"
READERS_DIFFER = "record that only one of confluent-kafka and the Java client reads"
_UNCOMMITTED = {"isolation.level": "read_uncommitted"}


@dataclass
class Evidence:
    history: History
    violations: list[Violation]
    # By the sidecar's build.
    emits_written: Counter
    # As `Rig.moves`.
    moves: list[tuple[str, float]]
    aborted_emits: int

    @property
    def records(self):
        return sum(map(len, self.history.inputs.values()))

    @property
    def repeated_emits(self):
        outputs = self.history.outputs
        return len(outputs) - len({(each.source, each.offset, each.index) for each in outputs})


def gather(rig):
    def read(topic, config=None):
        return rig.kafka.read(topic, timeout=5 * PATIENCE, config=config)

    def producers_of(topic):
        return rig.brokers.producers(topic) if rig.is_exactly_once else {}

    topics = rig.stage.topics
    inputs = defaultdict(dict)
    for record in read(topics["in"]):
        inputs[record.partition][record.offset] = record

    outputs, changed, by_journal = [], [], Counter()
    emits, aborted_emits = {}, 0
    for index, outlet in enumerate(["keyed", "unkeyed"]):
        producers = producers_of(topics[outlet])
        emits[topics[outlet]] = records = read(topics[outlet])
        for record in records:
            journal, batch, partition, offset = TAG.unpack_from(record.value)
            at = record.timestamp / 1000
            producer = producers.get((record.partition, record.offset))
            output = Output(
                outlet, record.key, partition, offset, (journal, batch), at, index, producer
            )
            outputs.append(output)
            by_journal[journal] += 1
            source = inputs[partition][offset]
            expected = source.key if outlet == "keyed" else None, source.value
            if (record.key, record.value[TAG.size :]) != expected:
                changed.append(Violation(CHANGED, str(output)))
        if rig.is_exactly_once:
            aborted_emits += len(read(topics[outlet], _UNCOMMITTED)) - len(records)

    commits, aborted = read(OFFSETS_TOPIC), []
    if rig.is_exactly_once:
        java = JavaClient(rig.kafka, rig.processes, rig.folder)
        changed += [Violation(READERS_DIFFER, str(each)) for each in java.disagreements(emits)[:5]]
        kept = {each.offset for each in commits}
        aborted = [each for each in read(OFFSETS_TOPIC, _UNCOMMITTED) if each.offset not in kept]
    ours = rig.stage.group(), topics["in"], producers_of(OFFSETS_TOPIC)
    history = History(
        inputs={partition: list(records) for partition, records in inputs.items()},
        arrivals={p: [r.timestamp / 1000 for r in each.values()] for p, each in inputs.items()},
        deliveries=[each for journal in rig.journals for each in _deliveries(journal)],
        outputs=outputs,
        commits=list(commits_in(commits, *ours)),
        aborted_commits=list(commits_in(aborted, *ours)),
        is_exactly_once=rig.is_exactly_once,
        faults=rig.faults,
        emit_count=lambda _, offset: emit_count(offset),
        started=rig.started,
        clock_error=0.002,
    )
    emits_written = Counter()
    for journal, build in rig.journals.items():
        emits_written[build] += by_journal[int(journal.stem)]
    return Evidence(history, check(history) + changed[:10], emits_written, rig.moves, aborted_emits)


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


def commits_in(records, group, topic, producers=None):
    """An offset's key is type 1, group, topic, partition. Its value is a version, the offset..."""
    names = b"".join(struct.pack(">h", len(name)) + name.encode() for name in (group, topic))
    prefix = struct.pack(">h", 1) + names
    for record in records:
        if record.key.startswith(prefix):
            (partition,) = struct.unpack_from(">i", record.key, len(prefix))
            _, offset = struct.unpack_from(">hq", record.value)
            producer = producers.get((record.partition, record.offset)) if producers else None
            yield Commit(partition, offset, record.timestamp / 1000, producer=producer)
