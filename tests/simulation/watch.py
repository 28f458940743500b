"""The promises that show only inside one sidecar: redeliveries, bytes held, and stalls."""

from sidecar.delivery.commands import Send
from sidecar.delivery.events import (
    BatchEnded,
    DrainTimedOut,
    LossPassed,
    Outcome,
    StallBegan,
    StallCleared,
    TransactionEnded,
)
from sidecar.delivery.policy import UNANSWERED_STALL
from sidecar.delivery.types import Partition, Reason
from sidecar.runtime import events
from tests.support.history import Fault

CHANGED = "changed redelivery"
TOO_MANY_BYTES = "too many bytes held"
WRONG_STALL = "wrong stall"
SILENT_STALL = "silent stall"
SLOW_STOP = "slow stop"
ALTERED = "altered record"
SKIPPED = "record skipped after a truncation"
NOT_THE_OWNER = "commit for another member's partition"
CRASH = "crash"
NEEDLESS_ABORT = "abort without a fault"
UNFINISHED = "unfinished"


class Watch:
    """A runtime's observer. It works out what should be so without the machine's own sums."""

    def __init__(self, world, name, runtime):
        self._world = world
        self._name = name
        self._settings = runtime.settings
        self._lanes = runtime._machine._lanes
        self._sent = {}
        self._owed = {}
        # By partition: the batch with the streamlet, until an abort or another owner outdates it.
        self._current = {}
        # By partition: the committed offset, and when this sidecar saw it get there.
        self._reached = {}
        # By partition: when a batch first failed there, and since when records have waited.
        self._failed = {}
        self._waiting = {}
        self._stalled_at = {}
        self._last_commit, self._last_commit_failed = 0.0, False
        self._is_aborting = False
        self._largest_batch = 0
        self._has_redelivered = False

    def __call__(self, event):
        world = self._world
        world.note(self._name, event)
        if isinstance(event, LossPassed):
            # The log has changed, so no batch is owed as it was.
            self._owed.pop(event.partition, None)
        match event:
            case Send():
                self._current[event.partition] = event.batch_id
                self._check_redelivery(event)
                self.check_bytes()
            case BatchEnded():
                self._batch_ended(event)
                self.check_bytes()
            case events.Committed():
                # The machine hears of it next.
                self._note_commits()
                self._last_commit, self._last_commit_failed = world.now(), bool(event.error)
            case events.WriteFailed() if self._settings.is_exactly_once:
                self._is_aborting = True
            case TransactionEnded(failure):
                self._transaction_ended(failure)
            case events.Assigned(inlet, committed):
                for number, offset in committed.items():
                    partition = Partition(inlet, number)
                    if self._reached.get(partition, (offset,))[0] != offset:
                        del self._reached[partition]
                        self._failed.pop(partition, None)
                        self._current.pop(partition, None)
            case events.Revoked(inlet, numbers):
                for partition in (Partition(inlet, number) for number in numbers):
                    self._owed.pop(partition, None)
                    self._waiting.pop(partition, None)
                    if self._is_aborting:
                        # Its next lane may start before the end of the abort is told.
                        abort = Fault("abort", world.now(), world.now(), {partition})
                        world.history.faults.append(abort)
                self._note_commits()
            case StallBegan(partition, stall):
                self._note_commits()
                self._stalled_at[partition] = stall.committed
                if not (world.has_had_trouble(partition) or self._is_crowded_out(partition, stall)):
                    self._complain(WRONG_STALL, f"{partition} has had no fault, yet {stall}")
            case StallCleared(partition):
                lane = self._lane(partition)
                if lane.lag == 0:
                    # A truncation may have taken the failed batch. What comes next has not failed.
                    self._failed.pop(partition, None)
                elif lane.committed == self._stalled_at.get(partition):
                    self._complain(WRONG_STALL, f"{partition} cleared without moving")
            case LossPassed() if self._settings.on_data_loss == "stall":
                self._complain(WRONG_STALL, f"nobody allowed {event}")
            case LossPassed(partition) if not world.has_lost_data(partition):
                self._complain(WRONG_STALL, f"nothing was lost, yet {event}")
            case LossPassed(partition, offset, resumed_at) if resumed_at < offset:
                # New records at old offsets look like repeats, however late the old were delivered.
                world.history.faults.append(Fault("rewind", world.now(), world.now(), {partition}))
            case DrainTimedOut() if world.scenario.mood == "clean":
                self._complain(SLOW_STOP, "a drain took all its time with nothing wrong")

    def look(self):
        """What an operator would see on /status."""
        now = self._world.now()
        self._note_commits()
        for lane in self._lanes.values():
            partition, stall = lane.partition, lane.stall
            failed, (_, reached) = self._failed.get(partition), self._reached[partition]
            if stall and self._is_crowded_out(partition, stall):
                pause = Fault("full buffer", stall.since, now + 3, {partition}, may_repeat=False)
                self._world.history.faults.append(pause)
            if not lane.lag:
                self._waiting.pop(partition, None)
            elif stall is None:
                waited = now - self._waiting.setdefault(partition, now)
                if failed is not None or waited > UNANSWERED_STALL + self._world.history.patience:
                    self._complain(SILENT_STALL, f"{partition} waits at {lane.committed}")
            elif failed is not None and stall.since > failed:
                self._complain(WRONG_STALL, f"{partition} failed at {failed:.3f}, yet {stall}")
            elif stall.since < reached:
                self._complain(WRONG_STALL, f"{partition} moved at {reached:.3f}, yet {stall}")

    def check_bytes(self):
        """The bounds in docs/delivery.md."""
        scenario, buffer = self._world.scenario, self._settings.buffer_max_bytes
        read = opened = sent = 0
        emits = [0]
        for lane in self._lanes.values():
            read += lane.queue.held_bytes
            opened += lane.queue.opened_bytes
            if lane.flight:
                sent += lane.flight.nbytes
                # One step sends several batches, and this may be one that is yet to be reported.
                self._largest_batch = max(self._largest_batch, lane.flight.nbytes)
            emits += [sum(x.nbytes for x in output.emits.values()) for output in lane.outputs]
            self._has_redelivered |= lane.redelivery is not None
        fetch = max(scenario.largest_kafka_batch, 2 * self._largest_batch, buffer // 16)
        # A redelivery may begin and end inside a fetch.
        fetches = 4 if self._has_redelivered else 1
        bounds = (
            ("read", read, buffer * 3 // 8 + fetches * fetch),
            ("decompressed", opened, buffer // 8 + scenario.largest_decompressed),
            ("of batches", sent + sum(emits) - max(emits), buffer // 2 + self._largest_batch),
        )
        for what, held, bound in bounds:
            if held > bound:
                self._complain(TOO_MANY_BYTES, f"{held} bytes {what}, and the bound is {bound}")

    def _check_redelivery(self, send):
        self._sent[send.batch_id] = send.records
        self._largest_batch = max(self._largest_batch, send.records.nbytes)
        owed, got = self._owed.pop(send.partition, None), send.records
        if owed is None or owed.offset_at(0) != got.offset_at(0):
            return
        if (send.partition, owed.offset_at(0)) in self._world.history.waived:
            return
        if self._world.inputs[send.partition].was_truncated:
            return
        has_a_skip = any(source == send.partition for source, _ in self._world.history.skips)
        may_be_cut = self._world.is_by_record or self._settings.store
        if self._settings.narrow_after is not None or has_a_skip or may_be_cut:
            # All of a split batch is owed, so an interrupted part may come back longer.
            shared = min(len(owed), len(got))
            owed, got = owed.slice(0, shared), got.slice(0, shared)
        elif self._world.has_had_trouble(send.partition, "corruption"):
            owed = owed.slice(0, len(got))
        if owed != got:
            self._complain(CHANGED, f"{send.partition} got {got} for {owed}")

    def _batch_ended(self, event):
        records = self._sent.pop(event.batch_id)
        if event.outcome is Outcome.DEFERRED:
            self._excuse_deferral(event.partition)
        if event.outcome in (Outcome.FAILED, Outcome.INTERRUPTED, Outcome.DEFERRED) and records:
            self._owed[event.partition] = records
        if event.outcome is Outcome.FAILED and self._lane(event.partition):
            self._note_commits()
            # One that passed a limit failed then, and may end when its lane no longer owes it.
            is_current = self._current.get(event.partition) == event.batch_id
            if is_current or event.failure.reason is not Reason.LIMIT_EXCEEDED:
                self._failed.setdefault(event.partition, self._world.now())

    def _transaction_ended(self, failure):
        world = self._world
        world.transactions["aborted" if failure else "committed"] += 1
        self._last_commit = world.now()
        self._note_commits()
        if failure is not None or self._last_commit_failed:
            # Its lanes have gone back, even if it turned out to be committed.
            self._owed.clear()
            self._current.clear()
            self._sent = dict.fromkeys(self._sent)
            world.history.faults.append(Fault("abort", world.now(), world.now()))
            if world.scenario.mood in ("calm", "clean"):
                self._complain(NEEDLESS_ABORT, str(failure))
        self._last_commit_failed = self._is_aborting = False

    def _is_crowded_out(self, partition, stall):
        """Whether it says that the buffer is full, and other partitions' faults do fill it."""
        held = sum(
            sum(output.nbytes for output in lane.outputs)
            + (lane.flight.nbytes + lane.flight.emitted_bytes if lane.flight else 0)
            for other, lane in self._lanes.items()
            if other != partition and self._world.has_had_trouble(other)
        )
        is_full = held >= self._settings.buffer_max_bytes // 2
        return is_full and stall.failure.reason is Reason.BUFFER_FULL

    def _excuse_deferral(self, partition):
        """Only a small buffer, in which a fault holds something up, may cause a repeat."""
        world = self._world
        is_small = self._settings.buffer_max_bytes < self._settings.emits_max_bytes
        if is_small and world.scenario.mood not in ("calm", "clean"):
            world.history.faults.append(Fault("deferral", world.now(), world.now(), {partition}))

    def _note_commits(self):
        for lane in self._lanes.values():
            earlier = self._reached.get(lane.partition)
            if earlier is None:
                self._reached[lane.partition] = lane.committed, 0.0
            elif earlier[0] != lane.committed:
                self._reached[lane.partition] = lane.committed, self._last_commit
                self._failed.pop(lane.partition, None)
                self._waiting.pop(lane.partition, None)
                self._stalled_at.pop(lane.partition, None)

    def _lane(self, partition):
        return self._lanes.get(partition)

    def _complain(self, rule, detail):
        self._world.complain(rule, f"{self._name}: {detail}")
