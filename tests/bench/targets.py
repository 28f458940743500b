"""A run's figures by workload and contender, and the targets that they are held to."""

import operator
import statistics
from typing import NamedTuple

from tests.bench.memory import CASES
from tests.bench.workloads import COUNTS, MANY_KEYS

POD_LIMIT_MIB = 512
_COMPARISONS = {
    "at least": operator.ge,
    "over": operator.gt,
    "at most": operator.le,
    "under": operator.lt,
}
# By figure and workload: ours, divided by the confluent-kafka loop's.
_AGAINST_THE_LOOP = {
    "rate": {"pass-through": 1.4, "1kB": 1.2, "zstd": 1.2, "far": 1},
    "cpu_percent": {"200/s": 3, "1000/s": 2, "1000/s-wide": 2},
    "p50_ms": {"200/s": 1.5, "1000/s": 1.5, "1000/s-wide": 1.5, "1000/s-no-linger": 2},
}


class Figures:
    def __init__(self, trials):
        self._trials = trials

    def all(self, workload, contender, figure):
        return [
            trial[figure]
            for trial in self._trials
            if (trial["workload"], trial["contender"]) == (workload, contender) and figure in trial
        ]

    def median(self, *which):
        """None when it was not measured, as are all that follow from it."""
        values = self.all(*which)
        return statistics.median(values) if values else None

    def worst(self, *which):
        return max(self.all(*which), default=None)

    def ratio(self, ours, theirs, figure):
        """Of the medians. `ours` and `theirs` are each a workload and a contender."""
        above, below = self.median(*ours, figure), self.median(*theirs, figure)
        return None if above is None or below is None else above / below


class Target(NamedTuple):
    measure: str
    comparison: str
    limit: float | None
    unit: str
    value: float | None

    @property
    def is_met(self):
        return _COMPARISONS[self.comparison](self.value, self.limit)


def targets(figures):
    """Those that the run has figures for."""

    def against(peer, workload, figure="rate"):
        return figures.ratio((workload, "sidecar"), (workload, peer), figure)

    def memory(workload):
        return figures.worst(workload, "sidecar", "sidecar_peak_mib")

    stalled, healthy = ("stalled", "sidecar"), ("healthy", "sidecar")
    others = figures.ratio(stalled, healthy, "rate_without_partition_0")
    stock = figures.ratio(("stock", "stock"), ("stock", "bare"), "rate")
    wide = figures.ratio(("2000-partitions", "sidecar"), ("20-partitions", "sidecar"), "cpu_us")
    routing = against("confluent", "router")
    idle_cpu = figures.median("idle", "sidecar", "cpu_percent")
    release = against("release", "pass-through")
    pause = figures.worst("restarts", "sidecar", "stayed_seconds")
    requests = figures.worst("many-ports", "sidecar", "other_requests")
    chatter = "Idle requests of 100 ports, apart from Heartbeat and Fetch"
    by_record = figures.ratio(("by-record", "records"), ("by-record", "sidecar"), "rate")
    two = figures.ratio(("processes", "two"), ("processes", "records"), "rate")
    calls_time, calls = (figures.worst("calls", "records", x) for x in ("from_launch", "calls"))

    def once_against(peer):
        return figures.ratio(("exactly-once", "once"), ("exactly-once", peer), "rate")

    loops = filter(None, map(once_against, ("confluent-once", "confluent-once-1s")))
    loop_once = min(loops, default=None)
    every = [
        Target("CPU for a backlog over 2,000 partitions, against 20", "at most", 5, "×", wide),
        Target("Sidecar CPU when idle", "under", 0.5, "% of a core", idle_cpu),
        Target("Sidecar memory when idle", "under", 60, " MiB", memory("idle")),
        Target("Pass-through, against the release", "at least", 1, "×", release),
        Target("JSON router, against the confluent-kafka loop", "at least", 0.9, "×", routing),
        Target("JSON router, against Quix Streams", "over", 1, "×", against("quix", "router")),
        Target("JSON router, against FastStream", "over", 1, "×", against("faststream", "router")),
        Target("With the stock SDK, against a bare gRPC client", "at least", 0.7, "×", stock),
        Target("Rate of the other 7 partitions while 1 stalls", "at least", 0.95, "×", others),
        Target("Longest pause of a partition that stays, in restarts", "at most", 1, " s", pause),
        Target(chatter, "under", 20, " a second", requests),
        Target("Sidecar memory under a backlog", "at most", 250, " MiB", memory("pass-through")),
        Target("Sidecar memory, 200 partitions", "at most", 250, " MiB", memory("200-partitions")),
        Target("Slow calls: time from launch, in the worst round", "under", 15, " s", calls_time),
        Target("Slow calls: calls for 6,000 records", "at most", 6400, "", calls),
        Target(
            "Pass-through by `process_record`, against `process`", "at least", 0.8, "×", by_record
        ),
        Target("200 µs of CPU a record: two processes against one", "at least", 1.6, "×", two),
        Target(
            "Exactly once, against at least once", "at least", 0.85, "×", once_against("sidecar")
        ),
        Target(
            "Exactly once, against the faster transactional loop", "at least", 1, "×", loop_once
        ),
        Target("Exactly once, against Quix Streams'", "over", 1, "×", once_against("quix-once")),
    ]
    every += _state_targets(figures)
    if None not in (peaks := [memory(case.name) for case in CASES]):
        measure = "Sidecar memory in its worst cases, against the generated pod's limit"
        every.append(Target(measure, "under", POD_LIMIT_MIB, " MiB", max(peaks)))
    return [target for target in every if target.value is not None]


def _state_targets(figures):
    for each in COUNTS:
        ratio = figures.ratio((each.name, "sidecar"), (each.name, "quix-once"), "rate")
        keys = figures.worst(each.name, "sidecar", "keys") or each.shape.keys
        yield Target(f"A count of {keys:,} keys, against Quix Streams'", "at least", 3, "×", ratio)

    def rounds(figure):
        return figures.all(MANY_KEYS.name, "sidecar", figure)

    if not rounds("keys"):
        return
    size = f"{rounds('keys')[0]:,} keys"
    for phase, doing in (("build", "building"), ("restore", "restoring"), ("random", "using")):
        peak = max(rounds(f"{phase}_peak_mib"))
        yield Target(f"Sidecar memory while {doing} a store of {size}", "under", 300, " MiB", peak)
    rate = statistics.median(rounds("restore_rate"))
    yield Target(f"A restore of {size}", "at least", 200_000, " keys a second", rate)
    read = max(map(operator.truediv, rounds("tail_read"), rounds("tail_records")))
    yield Target("Changelog read after a kill, against its tail", "at most", 1, "×", read)


def against_the_loop(figures, workload, figure):
    """A cell of the main tables. None if it was not measured, and its limit None if it has none."""
    ratio = figures.ratio((workload.name, "sidecar"), (workload.name, "confluent"), figure)
    comparison = "at least" if figure == "rate" else "at most"
    limit = _AGAINST_THE_LOOP.get(figure, {}).get(workload.name)
    return ratio and Target(workload.title, comparison, limit, "×", ratio)
