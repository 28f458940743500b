"""Which trials a run holds, and in what order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tests.bench import contenders, memory, workloads
from tests.bench.bare_client import measure_bare_client
from tests.bench.contenders import COLUMNS, CONFLUENT, RELEASE, SIDECAR, STOCK, TWIN, delete_topics
from tests.bench.latency import measure_latency
from tests.bench.many_ports import measure_many_ports
from tests.bench.restarts import measure_restarts
from tests.bench.throughput import measure_idle, measure_throughput
from tests.bench.workloads import HEADLINE, HEALTHY, PASS_THROUGH, STALLED, VARIATIONS, ZSTD, fill

GB = 10**9
# Small records run out of time long before they run out of bytes.
_MAX_BACKLOG_RECORDS = 8_000_000
_STOCK_RECORDS = 20_000

WORKLOADS = [w.name for w in HEADLINE + VARIATIONS]
WORKLOADS += ["backlog", "stall", "stock", "latency", "idle", "restarts", "many-ports"]
WORKLOADS += ["zstd-backlog", *(case.name for case in memory.CASES)]


class Trial(NamedTuple):
    workload: str
    contender: str
    measure: Callable[[], dict[str, float]]


@dataclass(frozen=True)
class Plan:
    workloads: tuple[str, ...] = tuple(WORKLOADS)
    contenders: tuple[str, ...] = tuple(each.name for each in contenders.CONTENDERS)
    # The sidecar, the release and the confluent-kafka loop, which the targets compare, get more
    # rounds than the others, and the headline workloads more than the variations.
    headline_rounds: tuple[int, int] = (5, 3)
    variation_rounds: tuple[int, int] = (3, 1)
    # Of restarts and many-ports, whose trials take half a minute each.
    long_rounds: int = 1
    seconds: float = 1.2
    latency_seconds: float = 2.0
    idle_seconds: float = 4.0
    calm_seconds: float = 4.0
    # Twice the sidecar's metadata.max.age.ms.
    many_ports_seconds: float = 20.0
    backlog_bytes: int = 2 * GB
    # Past this many seconds, what has been measured once is not measured again.
    repeat_until: float | None = 18.5 * 60


SHORT = Plan(
    workloads=("pass-through", "router", "latency", "idle"),
    contenders=("sidecar", "confluent"),
    headline_rounds=(2, 1),
    variation_rounds=(2, 1),
    seconds=1.0,
    latency_seconds=1.0,
    idle_seconds=2.0,
    backlog_bytes=GB,
)


class _Backlogs:
    """Holds one filled topic at a time, to spare the disk."""

    def __init__(self, kafka):
        self._kafka, self._key, self._backlog = kafka, None, None

    def get(self, shape, value_bytes):
        if self._key != (shape, value_bytes):
            self.drop()
            size = min(value_bytes, _MAX_BACKLOG_RECORDS * shape.value_bytes)
            self._backlog, self._key = fill(self._kafka, shape, size), (shape, value_bytes)
        return self._backlog

    def drop(self):
        if self._key:
            delete_topics(self._kafka, [self._backlog[0]])
            self._key = None


def _turns(plan, entrants, rounds):
    """(round, contender). The order flips each round, so that drift favours nobody."""
    entrants = [each for each in entrants if each.name in plan.contenders]
    for_compared, for_others = rounds
    for number in range(max(rounds)):
        for each in entrants[:: -1 if number % 2 else 1]:
            if number < (for_compared if each in (SIDECAR, RELEASE, CONFLUENT) else for_others):
                yield number, each


def _entrants(workload):
    left_out = [STOCK]
    if workload is not PASS_THROUGH:
        left_out.append(TWIN)
    if workload in VARIATIONS:
        # The Go streamlet shows the same ceiling.
        left_out.append(COLUMNS)
    return [
        each
        for each in contenders.CONTENDERS
        if each not in left_out and (workload.work == "forward" or not each.only_forwards)
    ]


def trials(plan, kafka) -> Iterator[Trial]:
    """Each must be run before the next is asked for. One named "warm-up" is not to be kept."""
    backlogs = _Backlogs(kafka)

    def throughput(contender, workload, seconds=plan.seconds, size=plan.backlog_bytes, full=False):
        backlog = backlogs.get(workload.shape, size)
        return measure_throughput(kafka, contender, workload, backlog, seconds, check_in_full=full)

    def race(candidates, rounds):
        for workload in (each for each in candidates if each.name in plan.workloads):
            for number, contender in _turns(plan, _entrants(workload), rounds):
                measure = partial(throughput, contender, workload, full=number == 0)
                yield Trial(workload.name, contender.name, measure)

    # The broker's compiler must have seen each client's requests before anything is timed.
    for contender in (COLUMNS, CONFLUENT, RELEASE):
        is_timed = {*plan.workloads} - {"zstd-backlog", *(case.name for case in memory.CASES)}
        if not is_timed or (contender is RELEASE and RELEASE.name not in plan.contenders):
            continue
        measure = partial(throughput, contender, PASS_THROUGH, 2 * plan.seconds)
        yield Trial("warm-up", contender.name, measure)

    if "backlog" in plan.workloads and SIDECAR.name in plan.contenders:
        yield Trial("backlog", SIDECAR.name, partial(throughput, SIDECAR, PASS_THROUGH, None))

    yield from race(HEADLINE, plan.headline_rounds)

    if "stall" in plan.workloads:
        for _ in _turns(plan, [SIDECAR], plan.variation_rounds):
            for workload in (HEALTHY, STALLED):
                yield Trial(workload.name, SIDECAR.name, partial(throughput, SIDECAR, workload))

    if "stock" in plan.workloads:
        # Its batches take a second or more, so only a whole backlog gives a true rate.
        size = _STOCK_RECORDS * workloads.BASE.value_bytes
        for _ in _turns(plan, [STOCK], plan.headline_rounds):
            yield Trial("stock", "bare", partial(measure_bare_client, _STOCK_RECORDS))
            measure = partial(throughput, STOCK, PASS_THROUGH, None, size, full=True)
            yield Trial("stock", STOCK.name, measure)
    backlogs.drop()

    if "latency" in plan.workloads:
        # Single records take other paths through the broker than large batches do.
        yield Trial("warm-up", CONFLUENT.name, partial(measure_latency, kafka, CONFLUENT, 1.0))
        left_out = (RELEASE, COLUMNS, TWIN, STOCK)
        entrants = [each for each in contenders.CONTENDERS if each not in left_out]
        for _, contender in _turns(plan, entrants, plan.headline_rounds):
            measure = partial(measure_latency, kafka, contender, plan.latency_seconds)
            yield Trial("latency", contender.name, measure)

    if "idle" in plan.workloads:
        for _ in _turns(plan, [SIDECAR], (plan.headline_rounds[1], 0)):
            yield Trial("idle", SIDECAR.name, partial(measure_idle, kafka, plan.idle_seconds))

    for workload, measure, seconds in (
        ("restarts", measure_restarts, plan.calm_seconds),
        ("many-ports", measure_many_ports, plan.many_ports_seconds),
    ):
        if workload in plan.workloads:
            for _, contender in _turns(plan, [SIDECAR, RELEASE], (plan.long_rounds, 0)):
                yield Trial(workload, contender.name, partial(measure, kafka, contender, seconds))

    # These are the rounds to lose if the run is short of time.
    yield from race(VARIATIONS, plan.variation_rounds)

    if SIDECAR.name in plan.contenders:
        if "zstd-backlog" in plan.workloads:
            yield Trial("zstd-backlog", SIDECAR.name, partial(throughput, SIDECAR, ZSTD, None))
        backlogs.drop()
        for case in (each for each in memory.CASES if each.name in plan.workloads):
            yield Trial(case.name, SIDECAR.name, partial(memory.measure_memory, case))
