"""Sidecars' statuses as a table, or as plain lines."""

import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from sidecar.ops.status import PartitionStatus, Stall, Status
from sidecar.ops.words import counted
from sidecar.text.terminal import printable

# By label. None is a sidecar that does not answer.
Statuses = Mapping[str, Status | None]
_Key = tuple[str, str, int]

_RATE_WINDOW = 2.0
_STALLS_SHOWN = 5
_PARAGRAPH_WIDTH = 220
# Timers are always a little late.
_LATE_SECONDS = 5.0
_STYLES = {"stalled": "bold red", "running": "green", "idle": "dim"}


class Rates:
    """How fast each partition's commit has moved lately. A redelivery is no progress."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, dict[_Key, int]]] = deque()

    def add(self, now: float, statuses: Statuses) -> None:
        offsets = {
            (label, each.inlet, each.partition): each.committed_offset
            for label, each in _partitions(statuses)
            if each.committed_offset is not None
        }
        self._samples.append((now, offsets))
        while len(self._samples) > 2 and now - self._samples[1][0] >= _RATE_WINDOW:
            self._samples.popleft()

    def of(self, label: str, partition: PartitionStatus) -> float:
        key = (label, partition.inlet, partition.partition)
        seen = [(at, offsets[key]) for at, offsets in self._samples if key in offsets]
        if len(seen) < 2:
            return 0.0
        (then, before), (now, after) = seen[0], seen[-1]
        return max(0, after - before) / (now - then)


def status_table(statuses: Statuses, rates: Rates | None = None, max_rows: int = 1000) -> Group:
    """The partitions, followed by the first few stalls and whoever is not ready."""
    stalls = [_paragraph(line, "red") for line in _stall_lines(statuses)]
    if len(stalls) > _STALLS_SHOWN:
        stalls[_STALLS_SHOWN:] = [Text(f"and {len(stalls) - _STALLS_SHOWN} more stalls", "red")]
    waits = [_paragraph(line, "yellow") for line in _waiting_lines(statuses)]
    return Group(partition_table(statuses, rates, max_rows), *stalls, *waits)


def partition_table(
    statuses: Statuses, rates: Rates | None, max_rows: int, *, with_end: bool = False
) -> Table:
    """A row for each partition or, if those are too many, for each inlet."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    # On a narrow terminal this column alone gives way, so that no figure is cut short.
    table.add_column("streamlet")
    for heading in ("inlet", "partition", "state"):
        table.add_column(heading, no_wrap=True)
    figures = ["committed", "end", "lag"] if with_end else ["committed", "lag"]
    for heading in (*figures, *(["records/s"] if rates else [])):
        table.add_column(heading, justify="right", no_wrap=True)
    by_inlet = sum(1 for _ in _partitions(statuses)) > max_rows
    for label, status in statuses.items():
        name = Text(printable(label), no_wrap=True, overflow="ellipsis")
        if status is None or not status.partitions:
            state = "idle" if status and status.ready else "waiting"
            table.add_row(name, "", "none", Text(state, _STYLES.get(state, "yellow")))
        for group in _groups(status.partitions if status else (), by_inlet):
            rate = [f"{sum(rates.of(label, each) for each in group):,.0f}"] if rates else []
            table.add_row(name, *_cells(group), *_totals(group, with_end), *rate)
    return table


def status_lines(
    statuses: Statuses, rates: Rates | None = None, *, by_inlet: bool = True
) -> list[str]:
    """The same for a log: a line for each inlet or partition, then the stalls."""
    lines = []
    for label, status in statuses.items():
        for group in _groups(status.partitions if status else (), by_inlet):
            committed, lag = _totals(group)
            place = f"{label}.{group[0].inlet}" + (
                "" if by_inlet else f" partition {group[0].partition}"
            )
            line = f"{place}: {_state(group)}, committed {committed}, lag {lag}"
            if rates:
                line += f", {sum(rates.of(label, each) for each in group):,.0f} records/s"
            lines.append(printable(line))
    return [*lines, *_stall_lines(statuses), *_waiting_lines(statuses)]


def describe_stall(stall: Stall) -> str:
    where = ""
    if stall.offset is not None:
        where = f" at offset {stall.offset}"
    elif stall.first_offset is not None and stall.last_offset is not None:
        where = f" in offsets {stall.first_offset} to {stall.last_offset}"
    tries = f"{stall.seconds:.0f} s, {counted(stall.attempts, 'attempt')}"
    return printable(f"stalled{where} ({tries}): {stall.error}")


def _paragraph(line: str, style: str) -> Text:
    """Short enough to leave the table on the screen. The log has the whole of it."""
    text = Text(line, style, no_wrap=False, overflow="fold")
    text.truncate(_PARAGRAPH_WIDTH, overflow="ellipsis")
    return text


def _partitions(statuses: Statuses) -> Iterator[tuple[str, PartitionStatus]]:
    for label, status in statuses.items():
        for partition in status.partitions if status else ():
            yield label, partition


def _groups(partitions: Sequence[PartitionStatus], by_inlet: bool) -> list[list[PartitionStatus]]:
    ordered = sorted(partitions, key=lambda each: (each.inlet, each.partition))
    if not by_inlet:
        return [[each] for each in ordered]
    return [list(group) for _, group in itertools.groupby(ordered, lambda each: each.inlet)]


def _cells(group: Sequence[PartitionStatus]) -> list[Text | str]:
    which = str(group[0].partition) if len(group) == 1 else f"{len(group)} in all"
    state = _state(group)
    return [Text(printable(group[0].inlet)), which, Text(state, _STYLES.get(state, "yellow"))]


def _state(group: Sequence[PartitionStatus]) -> str:
    states = {each.state for each in group}
    return next((each for each in ("stalled", "restoring", "running") if each in states), "idle")


def _totals(group: Sequence[PartitionStatus], with_end: bool = False) -> list[str]:
    columns = [[each.committed_offset for each in group], [each.lag for each in group]]
    if with_end:
        columns.insert(1, [each.end_offset for each in group])
    known = [[number for number in column if number is not None] for column in columns]
    return [f"{sum(numbers):,}" if numbers else "?" for numbers in known]


def _stall_lines(statuses: Statuses) -> Iterator[str]:
    for label, each in _partitions(statuses):
        if each.stall:
            place = printable(f"{label}.{each.inlet} partition {each.partition}")
            yield f"{place} is {describe_stall(each.stall)}"


def _waiting_lines(statuses: Statuses) -> Iterator[str]:
    for label, status in statuses.items():
        if status is None:
            yield printable(f"{label}: no answer from its sidecar yet")
        elif not status.ready:
            yield printable(f"{label} is not ready: {'; '.join(status.not_ready)}")
        if status:
            yield from store_lines(label, status)


def store_lines(label: str, status: Status) -> Iterator[str]:
    """Restores, late timers, and errors that no stall tells of."""
    partitions = status.store.partitions if status.store else ()
    begun = (x for x in partitions if x.restore_remaining is not None or not x.error)
    if restoring := [each for each in begun if each.state == "restoring"]:
        left = [each.restore_remaining for each in restoring if each.restore_remaining is not None]
        line = f"{label} is restoring {counted(len(restoring), 'partition')}"
        yield printable(f"{line}, with {counted(sum(left), 'offset')} to read" if left else line)
    if (late := max((x.timer_lateness_seconds for x in partitions), default=0)) >= _LATE_SECONDS:
        yield printable(f"{label} has timers that are {late:,.0f} s late")
    told = {each.stall.error for each in status.partitions if each.stall}
    for error in dict.fromkeys(x.error for x in partitions if x.error and x.error not in told):
        yield printable(f"{label} cannot restore: {error}")
