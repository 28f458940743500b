"""Everything about a run that its seed decides beforehand: settings, input and faults."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from sidecar.config.settings import MIB, Connection, Inlet, Outlet, Settings
from sidecar.delivery.types import Partition
from sidecar.kafka.protocol import apis
from sidecar.records import Row
from sidecar.records.layout import CODECS, TRANSACTIONAL
from tests.simulation.streamlet import OUTLETS
from tests.support.batches import batch_of, marker

CLEAN = ("rebalance", "clean restart", "scale up", "scale down")
POISONS = (
    "failing record",
    "crashing record",
    "hanging record",
    "overflowing record",
    "oversized emit",
    "undeclared outlet",
)
# An operator ends these, by changing a setting.
FOR_THE_OPERATOR = ("retention", "unclean election", "oversized record", "compression bomb")
OF_A_PARTITION = (
    *POISONS,
    *FOR_THE_OPERATOR,
    "flaky",
    "late answers",
    "read outage",
    "tiered reads",
    "corruption",
    "refusal",
)
# And the fake broker's method that does it.
OF_A_BROKER = {
    "broker crash": "crash",
    "frozen broker": "freeze",
    "cut-off broker": "cut_off",
    "stale metadata": "lag",
}
OF_EVERYTHING = (
    *OF_A_BROKER,
    "leader moves",
    "coordinator moves",
    "lost answers",
    "late frames",
    "throttling",
    "isolated pod",
    "range member",
    "missing ACL",
    "sidecar crash",
    "streamlet crash",
    "no streamlet",
    "repeated answers",
    "lost membership",
    "commit outage",
    "write outage",
    "refusal",
    "read outage",
)
# For exactly once, besides those.
OF_TRANSACTIONS = (
    "lost EndTxn answers",
    "late EndTxn",
    "late requests",
    "transaction coordinator moves",
    "transaction timeouts",
    "busy transaction coordinator",
    "slow markers",
    # A pod is frozen in the middle of a transaction, and its partitions go to another.
    "zombie",
)

# They happen and are over, so a run need not idle until their end.
_INSTANT = (*CLEAN, "sidecar crash", "lost membership", "leader moves", "coordinator moves")
_INSTANT += ("transaction coordinator moves",)

_TRANSACTION_APIS = (apis.FIND_TRANSACTION_COORDINATOR, *apis.OF_TRANSACTIONS)
_APIS = [
    api
    for api in vars(apis).values()
    if isinstance(api, apis.Api) and api not in (apis.STATIC_JOIN_GROUP, *_TRANSACTION_APIS)
]

SESSION_TIMEOUT = 9
RECORD_MAX_BYTES = 1000
DECOMPRESS_MAX_BYTES = 20_000


@dataclass
class Trouble:
    kind: str
    start: float
    end: float
    # None is all of them.
    source: Partition | None = None
    # A poison's record.
    offset: int | None = None
    # The record stays poisonous, and at `end` an operator skips it.
    is_skipped: bool = False


class Arrival(NamedTuple):
    at: float
    source: Partition
    batches: list[bytes]
    aborted: list[tuple[int, int, int]]


class Scenario:
    durations = (0.3, 1, 1, 3, 3, 10, 30)
    emit_patterns = ((1,), (1,), (1, 0, 2), (3, 1, 1, 0, 0))

    def __init__(self, random, is_exactly_once):
        self._random = random
        self.is_exactly_once = is_exactly_once
        pick = random.choice
        self.mood = pick(("calm", "clean", "clean", "one fault", "one fault", *["stormy"] * 5))
        self.duration = pick(self.durations)
        self.pods = pick((1, 1, 2, 3))
        self.partitions = self._choose_partitions()
        self.sources = [
            Partition(i, n) for i, count in self.partitions.items() for n in range(count)
        ]
        self.out_partitions = pick((1, 2, 3))
        self.topic_max_bytes = 3000
        self.max_latency = pick((0.002, 0.02, 0.2))
        self._batch_time = pick((0.001, 0.02, 0.3))
        self._record_time = pick((0, 0, 0.001, 0.01))
        self._emit_counts = pick(self.emit_patterns)
        self._sizes = pick(((0, 10), (0, 10, 10, 100, 400), (0, 10, 10, 100, 400), (700,)))
        self._codecs = pick((("none",), ("none",), ("lz4",), CODECS))
        self.brokers = pick((1, 2, 2, 3))
        self.is_eager = random.random() < 0.1
        self.troubles = self._choose_troubles()
        self.newest = self._choose_versions()
        self.has_static_members = not self.newest and random.random() < 0.1
        self.settings = self._choose_settings()
        if is_exactly_once:
            timeout = pick((10, 10, 60))
            self.settings = replace(
                self.settings, guarantee="exactly-once", transaction_timeout=timeout
            )
        if self._emit_counts == (1, 0, 2) and self.settings.buffer_max_bytes == 4096:
            # One record's emits can then outgrow the whole buffer.
            self._emit_counts = (1, 0, 8)

        # By source: each readable record by its offset, and when it arrives.
        self.records = {source: {} for source in self.sources}
        self.times = {source: [] for source in self.sources}
        self.arrivals = []
        self.largest_decompressed = 0
        for source in self.sources:
            self._fill(source)
        self.largest_kafka_batch = max(len(x) for each in self.arrivals for x in each.batches)
        for trouble in self.troubles:
            if trouble.kind in POISONS:
                self._poison(trouble)

    def __str__(self):
        settings = self.settings
        shown = (
            "protocol buffer_max_bytes reconnect_max_backoff shutdown_timeout batch_timeout "
            "narrow_after on_data_loss guarantee transaction_timeout"
        )
        values = ", ".join(f"{name}={getattr(settings, name)}" for name in shown.split())
        cluster = f"{self.brokers} brokers {self.newest}, eager={self.is_eager}"
        pods = f"{self.pods} pods, static={self.has_static_members}"
        return f"{self.mood}, {pods}, {cluster}, partitions {self.partitions}, {values}"

    @property
    def patience(self):
        """How long a healthy partition may wait: for an owner, a slow neighbour and its turn."""
        turn = self.work_time(16) + 3 * self.max_latency
        slow = ("hanging record", "overflowing record", "late answers")
        # After a crash, a suspect may wait for a slow batch, and be one.
        alone = 2 * self.settings.drain_time * sum(each.kind in slow for each in self.troubles)
        # A transaction adds round trips of its own, and a dead pod's lasts until its timeout.
        if self.is_exactly_once:
            turn += 6 * self.max_latency
            alone += self.settings.transaction_timeout
        return 10 + SESSION_TIMEOUT + alone + turn * (len(self.sources) + 30)

    def emit_count(self, source, offset):
        return self._emit_counts[offset % len(self._emit_counts)]

    def work_time(self, records):
        """The longest that a healthy streamlet takes. It is well inside the drain time."""
        return self._batch_time + self._record_time * records

    def _choose_partitions(self):
        pick = self._random.choice
        partitions = {"in": pick((1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 16))}
        if self._random.random() < 0.2:
            partitions["more"] = pick((1, 2))
        return partitions

    def _choose_versions(self):
        """Now and then the brokers are old.

        Those have no epochs, to tell a truncation by, or a deposed leader whom another confirms.
        """
        random, kinds = self._random, Counter(each.kind for each in self.troubles)
        two_are_behind = kinds["cut-off broker"] >= (1 if kinds["stale metadata"] else 2)
        if random.random() < 0.85 or kinds["unclean election"] or two_are_behind:
            return {}
        used = [*_APIS, *(_TRANSACTION_APIS if self.is_exactly_once else ())]
        return {api.name: random.randint(api.oldest, api.newest) for api in used}

    def _choose_settings(self):
        pick = self._random.choice
        connection = Connection(
            bootstrap_servers=tuple(("broker", node + 1) for node in range(self.brokers)),
            client_id="simulated",
            request_timeout=pick((5, 30)),
        )
        buffer = pick((4096, 4096, 16_384, 64 * MIB))
        compression = pick(("none", "none", "none", "lz4"))
        inlets = tuple(
            Inlet(
                name=name,
                topic=name,
                group=name,
                connection=connection,
                batch_max_records=pick((2, 5, 5000, 5000)),
                batch_max_bytes=pick((1000, buffer // 4)),
                client_rack=pick((None, None, None, "zone-1")),
                session_timeout=SESSION_TIMEOUT,
                heartbeat_interval=pick((1, 2, 2)),
                fetch_max_wait=pick((0.5, 5, 5, 5, 5, 5, 5, 5)),
                linger=pick((0, 0.01, 0.01, 0.2)),
            )
            for name in self.partitions
        )
        return Settings(
            pipeline="simulated",
            streamlet="stage",
            inlets=inlets,
            outlets=tuple(
                Outlet(name=x, topic=x, connection=connection, compression=compression)
                for x in OUTLETS
            ),
            protocol=pick(("ankka", "packed")),
            reconnect_max_backoff=pick((1, 2, 4, 30)),
            stall_warning_after=pick((3, 300)),
            shutdown_timeout=pick((6, 25)),
            batch_timeout=pick((None, None, 4, 10)),
            narrow_after=pick((None, "auto", "auto", 1)),
            on_data_loss=pick(("stall", "continue")),
            record_max_bytes=RECORD_MAX_BYTES,
            decompress_max_bytes=DECOMPRESS_MAX_BYTES,
            emits_max_bytes=100_000,
            buffer_max_bytes=buffer,
        )

    def _choose_troubles(self):
        random = self._random
        clean = {"calm": 0, "clean": random.randint(1, 5)}.get(self.mood, random.randint(0, 2))
        faults = {"one fault": 1, "stormy": random.randint(2, 6)}.get(self.mood, 0)
        plan = [(random.choice(CLEAN), None) for _ in range(clean)]
        # A storm favours a few kinds, so that each one meets itself and others often.
        local, general = random.sample(OF_A_PARTITION, 3), random.sample(OF_EVERYTHING, 3)
        if self.is_exactly_once:
            general += [*random.sample(OF_TRANSACTIONS, 2), "zombie"]
        for _ in range(faults):
            if random.random() < (0.35 if self.is_exactly_once else 0.5):
                plan.append((random.choice(local), random.choice(self.sources)))
            else:
                plan.append((random.choice(general), None))
        troubles = []
        for kind, source in plan:
            start = random.uniform(0, self.duration)
            length = random.choice((0.3, 2, 2, 2, 7, 7, 7, 20, 50))
            length = 2 if kind in _INSTANT else length
            troubles.append(Trouble(kind, start, start + length, source))
        return troubles

    def _fill(self, source):
        """A backlog, and more records whenever something is about to happen."""
        random = self._random
        is_crowded = len(self.sources) > 8
        times = [0.0] * random.randint(0, 2) + [random.uniform(0, self.duration)]
        plan = [(at, None) for at in times]
        for trouble in self.troubles:
            if trouble.source == source and trouble.kind in FOR_THE_OPERATOR:
                plan.append((trouble.start, trouble.kind))
            if trouble.source == source or random.random() < (0.1 if is_crowded else 0.5):
                moment = trouble.start + random.uniform(-1, 1) * self.work_time(10)
                plan.append((max(0.0, moment), None))
        offset = 0
        for at, oddity in sorted(plan, key=lambda each: each[0]):
            count = random.choice((1, 1, 1, 3) if is_crowded else (1, 1, 1, 2, 2, 4, 4, 12))
            offset = self._arrive(source, at, offset, count, oddity)

    def _arrive(self, source, at, base, count, oddity):
        random = self._random
        shape = random.choice(("plain", "plain", "plain", "compacted", "committed", "aborted"))
        step = 2 if shape == "compacted" else 1
        codec, size = random.choice(self._codecs), random.choice(self._sizes)
        if oddity == "oversized record":
            shape, count, size = "plain", 1, RECORD_MAX_BYTES
        rows = [self._row(base + step * n + step - 1, size) for n in range(count)]
        end = rows[-1].offset + 1
        if oddity == "compression bomb":
            rows = [self._row(base + n, 700) for n in range(DECOMPRESS_MAX_BYTES // 700 + 1)]
            shape, codec, end = "plain", "zstd", rows[-1].offset + 1
        aborted = []
        decompressed = sum(len(row.value) + 12 for row in rows)
        self.largest_decompressed = max(self.largest_decompressed, decompressed)
        if shape == "plain":
            batches = [batch_of(rows, codec, base_offset=base)]
        elif shape == "compacted":
            end += 2
            batches = [batch_of(rows, codec, base_offset=base, last_offset_delta=end - 1 - base)]
        else:
            # Another producer's record falls inside the transaction.
            attributes = TRANSACTIONAL | (batch_of(rows, codec)[22] & 7)
            other = self._row(end, size)
            batches = [
                batch_of(rows, codec, attributes=attributes, producer_id=7),
                batch_of([other]),
                marker(7, end + 1, commit=shape == "committed"),
            ]
            if shape == "aborted":
                rows, aborted = [], [(7, base, end + 1)]
            rows, end = [*rows, other], end + 2
        self.records[source].update((row.offset, row) for row in rows)
        self.times[source] += [at] * len(rows)
        self.arrivals.append(Arrival(at, source, batches, aborted))
        return end

    def _row(self, offset, size):
        key = self._random.choice((b"a", b"b", b"c", b"d", None))
        return Row(offset, 1000 + offset, key, b"%d" % offset + b"v" * size)

    def _poison(self, trouble):
        offsets, times = list(self.records[trouble.source]), self.times[trouble.source]
        index = self._random.randrange(len(offsets))
        length = trouble.end - trouble.start
        trouble.offset, trouble.start = offsets[index], times[index]
        trouble.end = trouble.start + length
        trouble.is_skipped = trouble.kind != "hanging record" and self._random.random() < 0.5
