"""What a run did, as seen from outside the sidecar, and the promises that it must have kept.

The simulation and the runs with real faults both fill a `History` and call `check`. A *source* is
one partition of one inlet, under any hashable name. Times are seconds on one clock.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice, pairwise
from math import inf
from typing import NamedTuple


class Rule(StrEnum):
    LOST = "lost record"
    COMMIT_BEFORE_ACK = "commit ahead of an acknowledgement"
    COMMIT_BEFORE_WRITE = "commit ahead of a confirmation"
    COMMIT_BACKWARDS = "commit that goes backwards"
    FAILED_EMIT = "emit of a batch that was not acknowledged"
    REORDERED = "reordered key"
    TWO_IN_FLIGHT = "two batches of one partition in flight"
    NOT_A_RUN = "batch that is not a run of its partition's records"
    REPEAT = "repeat without a fault"
    NOT_SKIPPED = "delivery of a record that was to be skipped"
    STOPPED = "healthy partition that stops"
    DUPLICATE = "emit that is read twice"
    ABORTED_READ = "aborted read"
    LOST_WRITE = "lost write"
    TORN = "torn transaction"


class Violation(NamedTuple):
    rule: str
    detail: str

    def __str__(self):
        return f"{self.rule}: {self.detail}"


@dataclass(slots=True)
class Delivery:
    """A batch, from the streamlet's journal. Journal an answer before sending it."""

    id: Hashable
    conversation: Hashable
    source: Hashable
    offsets: Sequence[int]
    started: float
    # When it was acknowledged or failed. None if it never was.
    ended: float | None = None
    acknowledged: bool = False
    # Set if only so many of its first records were.
    first: int | None = None

    @property
    def done(self):
        return self.offsets[: self.first] if self.acknowledged else ()


class Output(NamedTuple):
    """A record read back from an outlet's topic, with the tags that the streamlet gave it."""

    topic: str
    key: bytes | None
    source: Hashable
    offset: int
    delivery: Hashable
    # When the broker appended it.
    at: float
    # Which of its input record's emits this is, from 0.
    index: int = 0
    # With exactly once: the id and epoch that it was written under.
    producer: Hashable = None


class Commit(NamedTuple):
    source: Hashable
    offset: int
    at: float
    # As it must after the log has been truncated.
    may_go_back: bool = False
    # As an output's. None if it was made outside any transaction.
    producer: Hashable = None


@dataclass(slots=True)
class Fault:
    """From `start` until its effects are over, this excuses a pause, and perhaps repeats."""

    what: str
    start: float
    end: float = inf
    # None is all of them.
    sources: Collection[Hashable] | None = None
    # False for a clean stop, a rebalance or a failed batch.
    may_repeat: bool = True


@dataclass(slots=True)
class Skip:
    """An operator named a record, which the streamlet would never have acknowledged."""

    requested: float
    # When a commit first named it, or passed it.
    accepted: float | None = None


@dataclass
class History:
    """A finished run: by its end, every record should have been processed and committed."""

    # The offsets of the records that a `read_committed` consumer sees, ascending.
    inputs: dict[Hashable, Sequence[int]] = field(default_factory=dict)
    # When each of them could first be read. Without this, they were all there at `started`.
    arrivals: dict[Hashable, Sequence[float]] = field(default_factory=dict)
    deliveries: list[Delivery] = field(default_factory=list)
    # In the log's order within each partition. Partitions may be mixed in any way.
    outputs: list[Output] = field(default_factory=list)
    # In the order in which they were stored.
    commits: list[Commit] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    # How many emits the record at (source, offset) leads to.
    emit_count: Callable[[Hashable, int], int] = lambda source, offset: 1
    # The (source, offset) pairs that need never be processed, such as those retention removed.
    waived: Collection[tuple[Hashable, int]] = frozenset()
    # By (source, offset). These records must be missing, and no others.
    skips: dict[tuple[Hashable, int], Skip] = field(default_factory=dict)
    # `outputs` and `commits` are then what a `read_committed` consumer sees.
    is_exactly_once: bool = False
    aborted_commits: list[Commit] = field(default_factory=list)
    # Sources whose log was truncated, so that one offset may have been several records.
    truncated: Collection[Hashable] = frozenset()
    started: float = 0.0
    # How long a partition with records waiting and no fault may go without a commit.
    patience: float = 30.0
    # How far the times of the broker and of the journals can disagree.
    clock_error: float = 0.0


def check(history, at_most=5):
    """The broken promises, with `at_most` examples from each check."""
    checker = _Checker(history)
    checks = (
        checker.lost_records,
        checker.early_commits,
        checker.backward_commits,
        checker.failed_emits,
        checker.reordered_keys,
        checker.overlapping_batches,
        checker.broken_runs,
        checker.repeated_deliveries,
        checker.repeated_emits,
        checker.delivered_skips,
        checker.stopped_partitions,
    )
    if history.is_exactly_once:
        checks += (checker.duplicates, checker.emits_without_offsets, checker.offsets_without_emits)
    return [violation for each in checks for violation in islice(each(), at_most)]


class _Checker:
    def __init__(self, history):
        self.history = history
        self.by_id = {delivery.id: delivery for delivery in history.deliveries}
        self.deliveries = _by_source(sorted(history.deliveries, key=lambda each: each.started))
        self.commits = _by_source(history.commits)
        self.outputs = _by_source(history.outputs)

        # By source: when each offset was first acknowledged, and each emit first written.
        self.acknowledged = defaultdict(dict)
        self.written = defaultdict(dict)
        answered = [each for each in history.deliveries if each.acknowledged]
        for delivery in sorted(answered, key=lambda each: each.ended, reverse=True):
            times = dict.fromkeys(delivery.done, delivery.ended)
            self.acknowledged[delivery.source].update(times)
        for output in history.outputs:
            times, emit = self.written[output.source], (output.offset, output.index)
            times[emit] = min(output.at, times.get(emit, inf))

    def lost_records(self):
        for source in self.history.inputs:
            for offset, acknowledged, written in self._fates(source):
                if acknowledged == inf:
                    yield Violation(Rule.LOST, f"{source} offset {offset} was never acknowledged")
                elif written == inf:
                    yield Violation(Rule.LOST, f"{source} offset {offset} lacks an emit")

    def early_commits(self):
        for source in self.history.inputs:
            commits = iter(self.commits[source])
            commit = next(commits, None)
            for offset, acknowledged, written in self._fates(source):
                while commit and commit.offset <= offset:
                    commit = next(commits, None)
                if commit is None:
                    break
                if commit.at + self.history.clock_error < acknowledged:
                    rule, when = Rule.COMMIT_BEFORE_ACK, acknowledged
                elif commit.at + self.history.clock_error < written:
                    rule, when = Rule.COMMIT_BEFORE_WRITE, written
                else:
                    continue
                yield Violation(rule, f"{commit} passed offset {offset}, done at {when:.3f}")

    def backward_commits(self):
        for commits in self.commits.values():
            for earlier, later in pairwise(commits):
                if later.offset < earlier.offset and not later.may_go_back:
                    yield Violation(Rule.COMMIT_BACKWARDS, f"{later} follows {earlier}")

    def failed_emits(self):
        for output in self.history.outputs:
            delivery = self.by_id.get(output.delivery)
            if delivery is None or not delivery.acknowledged:
                yield Violation(Rule.FAILED_EMIT, str(output))
            elif delivery.first and output.offset not in delivery.done:
                yield Violation(Rule.FAILED_EMIT, f"{output} is past what was acknowledged")
            elif output.at + self.history.clock_error < delivery.ended:
                yield Violation(Rule.FAILED_EMIT, f"{output} came before its acknowledgement")

    def reordered_keys(self):
        """A repeat may come late, but not a first copy, and no batch may shuffle its own emits."""
        for outputs in self.outputs.values():
            seen, newest, newest_in_batch = set(), {}, {}
            for output in outputs:
                if output.key is None or (output.source, output.offset) in self.history.waived:
                    continue
                key, emit = (output.topic, output.key), (output.offset, output.index)
                ahead = newest_in_batch.get((key, output.delivery), emit)
                newest_in_batch[key, output.delivery] = emit
                if emit not in seen:
                    seen.add(emit)
                    ahead = newest[key] = max(newest.get(key, emit), emit)
                if emit < ahead:
                    yield Violation(Rule.REORDERED, f"{output} follows offset {ahead[0]}")

    def overlapping_batches(self):
        for deliveries in self.deliveries.values():
            last = {}
            for delivery in deliveries:
                earlier = last.get(delivery.conversation)
                if earlier and (earlier.ended is None or earlier.ended > delivery.started):
                    detail = f"{_named(delivery)} began during {_named(earlier)}"
                    yield Violation(Rule.TWO_IN_FLIGHT, detail)
                last[delivery.conversation] = delivery

    def broken_runs(self):
        for delivery in self.history.deliveries:
            offsets, got = self.history.inputs.get(delivery.source, ()), list(delivery.offsets)
            first = bisect_left(offsets, got[0]) if got else 0
            if not got or list(offsets[first : first + len(got)]) != got:
                yield Violation(Rule.NOT_A_RUN, _named(delivery))

    def repeated_deliveries(self):
        for source, deliveries in self.deliveries.items():
            faults = [fault for fault in self._faults(source) if fault.may_repeat]
            done_by = {}
            for delivery in deliveries:
                for earlier in dict.fromkeys(map(done_by.get, delivery.offsets)):
                    if earlier is None:
                        continue
                    since, until = self.by_id[earlier].started, delivery.started
                    if not any(fault.start <= until and since <= fault.end for fault in faults):
                        detail = f"{_named(delivery)} repeats {_named(self.by_id[earlier])}"
                        yield Violation(Rule.REPEAT, detail)
                done_by.update(dict.fromkeys(delivery.done, delivery.id))

    def repeated_emits(self):
        """Writes are idempotent, so no fault excuses writing one answer twice."""
        for outputs in self.outputs.values():
            seen = set()
            for output in outputs:
                emit = (output.delivery, output.offset, output.index)
                if emit in seen:
                    yield Violation(Rule.REPEAT, f"{output} was written twice")
                seen.add(emit)

    def delivered_skips(self):
        """A member that has lost its partitions may not know of it."""
        for (source, offset), skip in self.history.skips.items():
            if skip.accepted is None or (source, offset) in self.history.waived:
                continue
            faults = [fault for fault in self._faults(source) if fault.may_repeat]
            if any(fault.start <= skip.accepted <= fault.end for fault in faults):
                continue
            for delivery in self.deliveries[source]:
                if offset in delivery.offsets and delivery.started > skip.accepted:
                    yield Violation(Rule.NOT_SKIPPED, f"{_named(delivery)} has offset {offset}")

    def stopped_partitions(self):
        history = self.history
        for source, offsets in history.inputs.items():
            faults = sorted(self._faults(source), key=lambda fault: fault.start)
            for offset, since, until in self._waits(source):
                index = bisect_left(offsets, offset)
                while index < len(offsets) and (source, offsets[index]) in history.waived:
                    index += 1
                if index == len(offsets):
                    break
                if source in history.arrivals:
                    since = max(since, history.arrivals[source][index])
                if until is None:
                    yield Violation(Rule.STOPPED, f"{source} never passed offset {offsets[index]}")
                elif calm := _long_calm(since, until, faults, history.patience):
                    detail = f"{source} stayed at offset {offset} from {calm[0]:.3f}"
                    yield Violation(Rule.STOPPED, f"{detail} to {calm[1]:.3f}")

    def duplicates(self):
        for source, outputs in self.outputs.items():
            seen = {}
            for output in () if source in self.history.truncated else outputs:
                if (first := seen.setdefault((output.offset, output.index), output)) is not output:
                    yield Violation(Rule.DUPLICATE, f"{output} repeats {first}")

    def emits_without_offsets(self):
        """An emit may be read only if its own producer went on to commit past its record.

        A log does not say which of an epoch's transactions wrote a record. But an abort ends the
        epoch, so the producer's first commit past the record is the one that shared its fate.
        """
        offsets = defaultdict(list)
        for commit in self.history.commits:
            offsets[commit.source, commit.producer].append((commit.offset, False))
        for commit in self.history.aborted_commits:
            offsets[commit.source, commit.producer].append((commit.offset, True))
        for each in offsets.values():
            each.sort()
        for output in self.history.outputs:
            if output.source in self.history.truncated:
                continue
            own = offsets[output.source, output.producer] if output.producer else []
            if (index := bisect_left(own, (output.offset + 1,))) == len(own):
                yield Violation(Rule.TORN, f"{output} was committed without its offset")
            elif own[index][1]:
                yield Violation(Rule.ABORTED_READ, f"{output} is read, and its offset was aborted")

    def offsets_without_emits(self):
        """A transaction that committed past a record holds all of that record's emits."""
        history = self.history
        for source, commits in self.commits.items():
            read = {(x.offset, x.index, x.producer) for x in self.outputs[source]}
            offsets = history.inputs.get(source, ())
            for before, commit in () if source in history.truncated else pairwise(commits):
                first, last = (bisect_left(offsets, each.offset) for each in (before, commit))
                emits = [
                    (offset, index, commit.producer)
                    for offset in offsets[first:last]
                    if (source, offset) not in history.waived
                    and (source, offset) not in history.skips
                    for index in range(history.emit_count(source, offset))
                ]
                if commit.producer and (missing := [x for x in emits if x not in read]):
                    detail = f"{commit} lacks an emit of offset {missing[0][0]}"
                    yield Violation(Rule.LOST_WRITE, detail)
                    if len(missing) < len(emits):
                        yield Violation(Rule.TORN, f"{detail}, and has others")

    def _fates(self, source):
        """Each record's offset, when it was acknowledged, and when its last emit was written.

        For one that was skipped, the request stands for both.
        """
        history, acknowledged, written = (
            self.history,
            self.acknowledged[source],
            self.written[source],
        )
        for offset in history.inputs[source]:
            if (source, offset) in history.waived:
                continue
            if skip := history.skips.get((source, offset)):
                yield offset, skip.requested, skip.requested
            else:
                indexes = range(history.emit_count(source, offset))
                last = max((written.get((offset, index), inf) for index in indexes), default=-inf)
                yield offset, acknowledged.get(offset, inf), last

    def _waits(self, source):
        """Each committed offset, when it was reached, and when it was left (None for never)."""
        offset, since = 0, self.history.started
        for commit in self.commits[source]:
            if commit.offset > offset:
                yield offset, since, commit.at
                offset, since = commit.offset, commit.at
        yield offset, since, None

    def _faults(self, source):
        return [f for f in self.history.faults if f.sources is None or source in f.sources]


def _long_calm(since, until, faults, patience):
    """A stretch of this time that is longer than `patience` and has no fault in it."""
    if until - since <= patience:
        return None
    for fault in faults[: bisect_right(faults, until, key=lambda fault: fault.start)]:
        if fault.start - since > patience:
            return since, fault.start
        since = max(since, fault.end)
    return (since, until) if until - since > patience else None


def _by_source(items):
    grouped = defaultdict(list)
    for item in items:
        grouped[item.source].append(item)
    return grouped


def _named(delivery):
    offsets = f"{delivery.offsets[0]}..{delivery.offsets[-1]}" if delivery.offsets else "none"
    return f"batch {delivery.id} of {delivery.source} ({offsets}, at {delivery.started:.3f})"
