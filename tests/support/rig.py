"""The delivery machine by itself, with a broker that answers at once and a hand on the clock."""

from dataclasses import replace

from sidecar.config.settings import MIB
from sidecar.delivery.commands import CancelWrite, Commit, Fetch, ReadSkips, Send, Write
from sidecar.delivery.machine import Machine
from sidecar.delivery.policy import BatchLimits, Policy
from sidecar.delivery.types import Failure, Partition, Reason, Room
from sidecar.records.layout import read_int64s
from tests.fake_kafka.log import Log
from tests.support.batches import batch_of, numbered

NO = Failure(Reason.BATCH_FAILED, "no")


class Rig:
    """One inlet, whose partitions go by their numbers. Keywords replace fields of the `Policy`."""

    def __init__(self, partitions=1, *, batch_records=5000, by_record=False, **policy):
        defaults = {
            "batch_limits": {"in": BatchLimits(batch_records, MIB)},
            "outlets": frozenset({"out", "side"}),
            "buffer_max_bytes": 64 * MIB,
            "record_max_bytes": MIB,
            "decompress_max_bytes": 64 * MIB,
            "emits_max_bytes": 32 * MIB,
            "drain_time": 20,
            "max_backoff": 30,
            "stall_warning_after": 300,
            "batch_timeout": None,
            "narrow_after": None,
            "continue_on_data_loss": False,
            "is_exactly_once": False,
            "transaction_timeout": 10,
        }
        self.machine = Machine(Policy(**defaults | policy))
        self.now = 0.0
        self.logs = [Log() for _ in range(partitions)]
        self.committed = dict.fromkeys(range(partitions), 0)
        # By partition: the batch that is with the streamlet, and the write that is out.
        self.flights = {}
        self.writes = {}
        self.confirms_writes = True
        self.events = []
        # By partition: the operator's requests, and what the commits hold of them.
        self.skip_requests = {}
        self.stored_skips = {}
        self._fetches = {}
        self._epoch = 0
        self.fetches_served = 0
        self.machine.conversation_started(self.now, is_by_record=by_record)
        self.assign()

    def assign(self):
        self._epoch += 1
        self.machine.assigned("in", self._epoch, dict(self.committed), self.stored_skips)
        self.settle()

    def rebalance(self):
        self.machine.revoked("in", list(self.committed))
        self._fetches.clear()
        self.assign()

    def produce(self, number, count=1, *, size=10, codec="none", batches=1):
        log = self.logs[number]
        for _ in range(batches):
            rows = numbered(*range(log.end, log.end + count), size=size)
            log.append([batch_of(rows, codec)])
        self.settle()

    def offsets(self, number=0):
        """Of the partition's batch that is with the streamlet."""
        return list(read_int64s(self.flights[number].records.offsets))

    def acknowledge(self, number=0, emits=None, first=None):
        """By default the batch, or so many of its `first` records, is passed on as it came."""
        send = self.flights.pop(number)
        done = send.records.slice(0, first or len(send.records))
        rest = send.records.slice(len(done), len(send.records))
        emits = emits or {"out": done}
        nbytes = sum(records.nbytes for records in emits.values())
        room = self.machine.emitted(send.batch_id, nbytes, self.now)
        assert room is not Room.WAIT
        emits = emits if room is Room.HOLD else {}
        self.machine.acknowledged(send.batch_id, emits, None, self.now, rest)
        self.settle()

    def fail(self, number=0, offset=None, retry_after=None):
        failure = replace(NO, offset=offset, retry_after=retry_after)
        self.machine.failed(self.flights.pop(number).batch_id, failure, self.now)
        self.settle()

    def confirm(self, number=0):
        self.machine.written(self.writes.pop(number).partition, self.now)
        self.settle()

    def refuse(self, number=0, unconfirmed=None, failure=NO):
        write = self.writes.pop(number)
        self.machine.write_refused(write.partition, failure, unconfirmed or write.emits, self.now)
        self.settle()

    def crash(self):
        """The streamlet dies, and is back at once."""
        self.flights.clear()
        self.machine.conversation_lost("it died", None, self.now)
        self.settle()
        self.machine.conversation_started(self.now)
        self.settle()

    def wait(self, seconds):
        """The machine is woken only when it has asked to be."""
        until = self.now + seconds
        while self.machine.wake_at <= until:
            self.now = self.machine.wake_at
            self.settle()
        self.now = until

    def wait_for_batch(self, number=0):
        """Gives how long that took."""
        since = self.now
        while number not in self.flights:
            assert self.now - since < 100, f"partition {number} has stopped"
            self.now = self.machine.wake_at
            self.settle()
        return round(self.now - since, 6)

    def lane(self, number=0):
        return self.machine._lanes[Partition("in", number)]

    def snapshot(self):
        return self.machine.snapshot(self.now)

    def stalled(self):
        return {lane.partition.number for lane in self.snapshot().lanes if lane.stall}

    def settle(self):
        while True:
            items = self.machine.step(self.now)
            for item in items:
                self._carry_out(item)
            if not self._serve_a_fetch() and not items:
                return

    def _carry_out(self, item):
        match item:
            case Fetch():
                self._fetches[item.partition.number] = item
            case Send():
                assert item.partition.number not in self.flights
                self.flights[item.partition.number] = item
            case Write() if self.confirms_writes:
                self.machine.written(item.partition, self.now)
            case Write():
                self.writes[item.partition.number] = item
            case Commit():
                self.committed.update(item.offsets)
                self.stored_skips |= {n: item.skips.get(n, {}) for n in item.offsets}
                self.machine.commit_ended(item.inlet, None, self.now)
            case ReadSkips():
                found = {n: each for n, each in self.skip_requests.items() if n in item.numbers}
                self.machine.skips_read(item.inlet, found, self.now)
            case CancelWrite():
                del self.writes[item.partition.number]
            case _:
                self.events.append(item)

    def _serve_a_fetch(self):
        for number, log in enumerate(self.logs):
            self.machine.end_seen(Partition("in", number), log.end)
        for number, fetch in self._fetches.items():
            log = self.logs[number]
            if fetch.offset == log.end:
                continue
            del self._fetches[number]
            self.fetches_served += 1
            if log.start <= fetch.offset < log.end:
                data, aborted = log.read(fetch.offset, fetch.max_bytes)
                self.machine.fetched(fetch.partition, fetch.offset, data, aborted)
            else:
                self.machine.data_lost(fetch.partition, fetch.offset, log.start, False)
            return True
        return False
