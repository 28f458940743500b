"""All that the pages and metrics may know of the machine, at one moment."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from sidecar.delivery.batch import Flight
from sidecar.delivery.lane import Lane
from sidecar.delivery.policy import Policy
from sidecar.delivery.presence import is_hung
from sidecar.delivery.types import Partition, Span, Stall


@dataclass(frozen=True, slots=True)
class LaneSnapshot:
    partition: Partition
    committed: int
    end_offset: int | None
    lag: int | None
    records_in: int
    # Whether the streamlet has a batch of it, perhaps from an earlier assignment.
    is_in_flight: bool
    is_running: bool
    is_restoring: bool
    stall: Stall | None
    # Offsets that are to be skipped, those that lately were, and why no request can be read.
    skipping: tuple[int, ...]
    skipped: tuple[int, ...]
    skip_error: str | None


@dataclass(frozen=True, slots=True)
class Snapshot:
    taken_at: float
    lanes: tuple[LaneSnapshot, ...]
    buffered_bytes: int
    # Batches that are past the batch timeout.
    hung: tuple[tuple[Partition, Span], ...]

    @classmethod
    def of(
        cls,
        lanes: Iterable[Lane],
        flights: Collection[Flight],
        buffered_bytes: int,
        skip_errors: Mapping[str, str | None],
        policy: Policy,
        now: float,
    ) -> "Snapshot":
        in_flight = {flight.partition for flight in flights}
        described = tuple(
            LaneSnapshot(
                partition=lane.partition,
                committed=lane.committed,
                end_offset=lane.end_offset,
                lag=lane.lag,
                records_in=lane.records_in,
                is_in_flight=lane.partition in in_flight,
                is_running=bool(lane.flight or lane.outputs or lane.lag),
                is_restoring=lane.task is not None and lane.task.state is None,
                stall=lane.stall,
                skipping=tuple(sorted(lane.skips.named)),
                skipped=tuple(lane.skips.skipped),
                skip_error=skip_errors.get(lane.partition.inlet),
            )
            for lane in sorted(lanes, key=lambda lane: lane.partition)
        )
        hung = tuple((each.partition, each.span) for each in flights if is_hung(each, policy, now))
        return cls(now, described, buffered_bytes, hung)
