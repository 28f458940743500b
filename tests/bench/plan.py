"""Which trials a run holds, and in what order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tests.bench import memory
from tests.bench.bare_client import measure_bare_client
from tests.bench.calls import measure_calls
from tests.bench.contenders import (
    AIOKAFKA,
    COLUMNS,
    CONFLUENT,
    CONFLUENT_ONCE_SLOWLY,
    CONTENDERS,
    FASTSTREAM,
    GO,
    IN_TRANSACTIONS,
    JAVA,
    ONCE,
    PARALLEL,
    QUIX,
    RECORDS,
    RELEASE,
    SIDECAR,
    STOCK,
    THREADS,
    TWIN,
    TWO_PROCESSES,
    WITH_STATE,
    delete_topics,
)
from tests.bench.counts import measure_count
from tests.bench.echo import ECHOES, measure_echo
from tests.bench.latency import measure_load
from tests.bench.many_keys import measure_many_keys
from tests.bench.many_ports import measure_many_ports
from tests.bench.restarts import measure_restarts
from tests.bench.throughput import measure_idle, measure_throughput
from tests.bench.workloads import (
    BACKLOGS,
    BY_RECORD,
    CALLS,
    COUNTS,
    EXACTLY_ONCE,
    EXACTLY_ONCE_FAR,
    FEW_PARTITIONS,
    HEALTHY,
    JSON_WORK,
    LINGERS,
    LOADS,
    MANY_KEYS,
    MANY_PARTITIONS,
    PASS_THROUGH,
    SPIN,
    STALLED,
    VARIATIONS,
    counting,
    fill,
)

GB = 10**9
# Those that the targets compare.
_COMPARED = (SIDECAR, RELEASE, CONFLUENT, RECORDS, TWO_PROCESSES, THREADS, PARALLEL)
_COMPARED += (ONCE, CONFLUENT_ONCE_SLOWLY)
_PYTHON_PEERS = [AIOKAFKA, QUIX, FASTSTREAM]
_STOCK_RECORDS = 20_000
_SPIN_RECORDS = 100_000
# A backlog that went too quickly is replaced by one that should last this much over the minimum.
_MARGIN = 1.2
# For trials that end by the clock, and not at the backlog's end.
_TIMED_BACKLOG_BYTES, _TIMED_BACKLOG_MAX_RECORDS = 2.5 * GB, 12_000_000

WORKLOADS = [
    each.name for each in (*BACKLOGS, *LOADS, *JSON_WORK, *VARIATIONS, BY_RECORD, SPIN, CALLS)
]
WORKLOADS += [EXACTLY_ONCE.name, EXACTLY_ONCE_FAR.name]
WORKLOADS += [each.name for each in (*COUNTS, MANY_KEYS)]
WORKLOADS += ["linger", "echo", "partitions", "stall", "stock", "idle", "restarts", "many-ports"]
WORKLOADS += [case.name for case in memory.CASES]


class Trial(NamedTuple):
    workload: str
    contender: str
    measure: Callable[[], dict[str, float]]


@dataclass(frozen=True)
class Plan:
    workloads: tuple[str, ...] = tuple(WORKLOADS)
    contenders: tuple[str, ...] = tuple(each.name for each in CONTENDERS)
    # For the contenders that the targets compare, and for the others.
    main_rounds: tuple[int, int] = (5, 3)
    other_rounds: tuple[int, int] = (3, 1)
    # Of restarts, many-ports and many-keys, whose trials take half a minute or more.
    long_rounds: int = 1
    # The least that a rate or a latency is measured for.
    seconds: float = 5.0
    backlog_records: int = 3_000_000
    idle_seconds: float = 10.0
    calm_seconds: float = 4.0
    # Twice the sidecar's metadata.max.age.ms.
    many_ports_seconds: float = 20.0
    count_records: int = 24_000_000
    # The most keys of a count, and those of the large store.
    count_keys: int = COUNTS[-1].shape.keys
    store_keys: int = 10_000_000


SHORT = Plan(
    workloads=("pass-through", "1000/s", "idle"),
    contenders=("sidecar", "confluent"),
    main_rounds=(2, 1),
    other_rounds=(1, 1),
    seconds=2.0,
    idle_seconds=4.0,
    count_records=12_000_000,
    count_keys=50_000,
    store_keys=200_000,
)


class _Backlogs:
    """Holds one filled topic at a time, to spare the disk."""

    def __init__(self, kafka):
        self._kafka, self._shape, self._backlog = kafka, None, None

    def get(self, shape, at_least):
        if self._shape != shape or self._backlog[1] < at_least:
            self.drop()
            self._backlog, self._shape = fill(self._kafka, shape, at_least), shape
        return self._backlog

    def drop(self):
        if self._shape:
            delete_topics(self._kafka, [self._backlog[0]])
            self._shape = None


def _turns(plan, entrants, rounds):
    """(round, contender). The order flips each round, so that drift favours nobody."""
    entrants = [each for each in entrants if each.name in plan.contenders]
    for_compared, for_others = rounds
    for number in range(max(rounds)):
        for each in entrants[:: -1 if number % 2 else 1]:
            if number < (for_compared if each in _COMPARED else for_others):
                yield number, each


def trials(plan, kafka) -> Iterator[Trial]:
    """Each must be run before the next is asked for. One named "warm-up" is not to be kept."""
    backlogs = _Backlogs(kafka)

    def chosen(candidates):
        return [each for each in candidates if each.name in plan.workloads]

    def whole(contender, workload, full=False):
        records = plan.backlog_records
        while True:
            backlog = backlogs.get(workload.shape, records)
            figures = measure_throughput(
                kafka, contender, workload, backlog, None, check_in_full=full
            )
            if figures["seconds"] >= plan.seconds:
                return figures
            records = int(backlog[1] * plan.seconds / figures["seconds"] * _MARGIN)

    def timed(contender, workload, full=False):
        records = _TIMED_BACKLOG_BYTES // workload.shape.value_bytes
        backlog = backlogs.get(workload.shape, int(min(records, _TIMED_BACKLOG_MAX_RECORDS)))
        return measure_throughput(
            kafka, contender, workload, backlog, plan.seconds, check_in_full=full
        )

    def race(measure, workload, entrants, rounds):
        for number, contender in _turns(plan, entrants, rounds):
            run = partial(measure, contender, workload, full=number == 0)
            yield Trial(workload.name, contender.name, run)

    def spun(contender, workload, full):
        # From the first record out, since a later start would fall inside seconds-long batches.
        backlog = backlogs.get(workload.shape, _SPIN_RECORDS)
        return measure_throughput(
            kafka, contender, workload, backlog, None, check_in_full=full, untimed=1.5 / backlog[1]
        )

    # Twice as long as other rates, to span several of Quix Streams' commits.
    def counted(contender, workload, seconds=2 * plan.seconds):
        backlog = backlogs.get(workload.shape, plan.count_records)
        return measure_count(kafka, contender, workload, backlog, seconds)

    if chosen([*BACKLOGS, *JSON_WORK, *VARIATIONS, BY_RECORD, EXACTLY_ONCE, EXACTLY_ONCE_FAR]):
        # The broker's compiler must have seen each client's requests before anything is timed.
        for contender in (COLUMNS, CONFLUENT):
            yield Trial("warm-up", contender.name, partial(whole, contender, PASS_THROUGH))

    for workload in chosen(BACKLOGS):
        more = [RELEASE, COLUMNS, GO] if workload is PASS_THROUGH else []
        yield from race(whole, workload, [SIDECAR, CONFLUENT, JAVA, *more], plan.main_rounds)
    for workload in chosen([BY_RECORD]):
        yield from race(whole, workload, [SIDECAR, RECORDS], plan.main_rounds)
    backlogs.drop()

    for workload in chosen([SPIN]):
        yield from race(spun, workload, [RECORDS, TWO_PROCESSES], plan.other_rounds)
    backlogs.drop()

    for workload in chosen([CALLS]):
        for _, contender in _turns(plan, [RECORDS, THREADS, PARALLEL], plan.main_rounds):
            yield Trial(workload.name, contender.name, partial(measure_calls, kafka, contender))

    if loads := chosen(LOADS):
        # Single records take other paths through the broker than large batches do.
        warm_up = partial(measure_load, kafka, CONFLUENT, LOADS[-1], plan.seconds)
        yield Trial("warm-up", CONFLUENT.name, warm_up)
    for load in loads:
        for _, contender in _turns(plan, [SIDECAR, CONFLUENT, JAVA], plan.main_rounds):
            measure = partial(measure_load, kafka, contender, load, plan.seconds)
            yield Trial(load.name, contender.name, measure)

    if "linger" in plan.workloads:
        for _ in _turns(plan, [SIDECAR], plan.other_rounds):
            for load in LINGERS:
                measure = partial(measure_load, kafka, SIDECAR, load, plan.seconds)
                yield Trial(load.name, SIDECAR.name, measure)

    if "echo" in plan.workloads:
        for echo in ECHOES * plan.other_rounds[0]:
            yield Trial(echo.name, "echo", partial(measure_echo, echo, plan.seconds))

    if "idle" in plan.workloads:
        for _ in _turns(plan, [SIDECAR], plan.other_rounds):
            yield Trial("idle", SIDECAR.name, partial(measure_idle, kafka, plan.idle_seconds))

    if "partitions" in plan.workloads:
        for workload in (FEW_PARTITIONS, MANY_PARTITIONS):
            yield from race(whole, workload, [SIDECAR], plan.other_rounds)

    if PASS_THROUGH.name in plan.workloads:
        # These would take minutes over a whole backlog.
        yield from race(timed, PASS_THROUGH, [*_PYTHON_PEERS, TWIN], plan.other_rounds)
    for workload in chosen(JSON_WORK):
        entrants = [SIDECAR, CONFLUENT, JAVA, COLUMNS, *_PYTHON_PEERS]
        yield from race(timed, workload, entrants, plan.other_rounds)
    for workload in chosen(VARIATIONS):
        yield from race(timed, workload, [SIDECAR, CONFLUENT, JAVA], plan.other_rounds)

    for workload in chosen([EXACTLY_ONCE]):
        yield Trial("warm-up", ONCE.name, partial(timed, ONCE, workload))
        yield from race(timed, workload, [SIDECAR, *IN_TRANSACTIONS], plan.main_rounds)
    for workload in chosen([EXACTLY_ONCE_FAR]):
        yield from race(timed, workload, [SIDECAR, *IN_TRANSACTIONS[:-1]], plan.other_rounds)

    if "stall" in plan.workloads:
        for _ in _turns(plan, [SIDECAR], plan.other_rounds):
            for workload in (HEALTHY, STALLED):
                yield Trial(workload.name, SIDECAR.name, partial(timed, SIDECAR, workload))
    backlogs.drop()

    for workload in chosen(COUNTS):
        sized = counting(workload.name, min(workload.shape.keys, plan.count_keys))
        if workload is chosen(COUNTS)[0] and SIDECAR.name in plan.contenders:
            yield Trial("warm-up", SIDECAR.name, partial(counted, SIDECAR, sized, seconds=1))
        for _, contender in _turns(plan, WITH_STATE, plan.other_rounds):
            yield Trial(workload.name, contender.name, partial(counted, contender, sized))
    backlogs.drop()

    for workload in chosen([MANY_KEYS]):
        for _ in _turns(plan, [SIDECAR], (plan.long_rounds, 0)):
            measure = partial(measure_many_keys, kafka, plan.store_keys)
            yield Trial(workload.name, SIDECAR.name, measure)

    if "stock" in plan.workloads:
        for _ in _turns(plan, [STOCK], plan.main_rounds):
            yield Trial("stock", "bare", partial(measure_bare_client, _STOCK_RECORDS))
            backlog = backlogs.get(PASS_THROUGH.shape, _STOCK_RECORDS)
            measure = partial(measure_throughput, kafka, STOCK, PASS_THROUGH, backlog, None)
            yield Trial("stock", STOCK.name, partial(measure, check_in_full=True))
        backlogs.drop()

    for workload, measure, seconds in (
        ("restarts", measure_restarts, plan.calm_seconds),
        ("many-ports", measure_many_ports, plan.many_ports_seconds),
    ):
        if workload in plan.workloads:
            for _, contender in _turns(plan, [SIDECAR, RELEASE], (plan.long_rounds, 0)):
                yield Trial(workload, contender.name, partial(measure, kafka, contender, seconds))

    if SIDECAR.name in plan.contenders:
        for case in chosen(memory.CASES):
            yield Trial(case.name, SIDECAR.name, partial(memory.measure_memory, case))
