"""Turns the runtime's events into log lines, few enough that each is worth reading."""

import time
from collections.abc import Callable, Hashable

import structlog

from sidecar.config.settings import Settings
from sidecar.config.variables import port_variable
from sidecar.delivery import events as delivery
from sidecar.delivery.commands import Send
from sidecar.delivery.types import TIMERS, Failure, Partition, Stall
from sidecar.observability.status import offsets_of
from sidecar.runtime import events

logger = structlog.get_logger()

_REPEAT_AFTER = 300.0
_REMEMBERED = 10_000
# A streamlet that fails now and then can begin and end a stall twice a second on each partition.
_STALLS_TOLD = 5


class Throttle:
    """Lets each distinct thing be said once in five minutes."""

    def __init__(self) -> None:
        self._said_at: dict[Hashable, float] = {}

    def allows(self, key: Hashable) -> bool:
        now = time.monotonic()
        if key in self._said_at and now - self._said_at[key] < _REPEAT_AFTER:
            return False
        if len(self._said_at) >= _REMEMBERED:
            self._said_at.clear()
        self._said_at[key] = now
        return True

    def reset(self) -> None:
        self._said_at.clear()


def _topics_of(settings: Settings) -> dict[str, str]:
    changelog = settings.store and settings.store.changelog
    return {x.name: x.topic for x in settings.inlets} | {
        TIMERS: changelog.topic if changelog else ""
    }


class Journal:
    """A stall is a line when it begins, one if it lasts and one when it clears, however often
    its batch is delivered again."""

    def __init__(self, settings: Settings, on_long_stall: Callable[[str], None]) -> None:
        self._topics = _topics_of(settings)
        self._on_long_stall = on_long_stall
        self._throttle = Throttle()
        # Partitions whose stall is not in the log, so that its end need not be either.
        self._untold: set[Partition] = set()

    def observe(self, event: events.Event) -> None:
        allows = self._throttle.allows
        match event:
            # Each batch brings these, so they must not have to pass every other case.
            case Send() | events.Written():
                pass
            case delivery.BatchEnded() if event.outcome is delivery.Outcome.ACKNOWLEDGED:
                pass
            case delivery.StallBegan(partition, stall):
                self._stall_began(partition, stall)
            case delivery.StallChanged(partition, stall) if partition not in self._untold:
                if allows((partition, stall.failure.reason, stall.offset)):
                    logger.info("partition still blocked", **self._describe(partition, stall))
            case delivery.StallLasted(partition, stall, seconds):
                self._untold.discard(partition)
                details = self._describe(partition, stall)
                logger.warning("partition stalled", seconds=round(seconds), **details)
                self._on_long_stall(self._summarize(partition, stall, seconds))
            case delivery.StallCleared(partition, seconds) if partition not in self._untold:
                logger.info("stall cleared", seconds=round(seconds, 1), **self._name(partition))
            case delivery.LossPassed(partition, offset, resumed_at):
                logger.error(
                    "data lost: going on, as FLOW_ON_DATA_LOSS says",
                    offset=offset,
                    resumed_at=resumed_at,
                    **self._name(partition),
                )
            case delivery.RecordSkipped(partition, offset):
                logger.warning("record skipped", offset=offset, **self._name(partition))
            case delivery.SkipsUnreadable(inlet, error) if allows(("skips", error)):
                logger.warning("cannot read requests of `flow skip`", inlet=inlet, error=error)
            case delivery.BatchEnded(_, partition, delivery.Outcome.DEFERRED) if allows("deferred"):
                logger.warning(
                    "no room for a batch's emits: it will be delivered again",
                    hint="raise FLOW_BUFFER_MAX_BYTES",
                    **self._name(partition),
                )
            case delivery.HeaderKeysRepaired(inlet) if allows(("header keys", inlet)):
                logger.warning("header keys that are null or not UTF-8 were replaced", inlet=inlet)
            case events.Assigned(inlet, committed):
                topic = self._topics[inlet]
                logger.info("partitions assigned", inlet=inlet, topic=topic, offsets=committed)
            case events.Revoked(inlet, partitions):
                logger.info("partitions revoked", inlet=inlet, partitions=partitions)
            case delivery.DrainTimedOut(inlet):
                logger.warning("out of time: unfinished batches will be repeated", inlet=inlet)
            case events.Connected(protocol):
                logger.info("conversation started", protocol=protocol)
            case events.Disconnected(reason) if allows(reason):
                logger.warning("no conversation with the streamlet", reason=reason)
            case events.Committed(inlet, _, str(error)) if allows(error):
                logger.warning("commit failed", inlet=inlet, error=error)
            case delivery.TransactionEnded(Failure() as failure) if allows(
                ("abort", failure.message)
            ):
                logger.warning(
                    "transaction aborted: its batches will be delivered again",
                    reason=failure.reason.value,
                    error=failure.message,
                )
            case delivery.Discarded(outlet) if allows(("discarded", outlet)):
                logger.warning("emits are discarded, since the outlet has no topic", outlet=outlet)
            case events.EmitsNearExpiry(outlet) if allows(("expiry", outlet)):
                variable = port_variable("outlet", outlet, "timestamp")
                logger.warning(
                    "emits are so old that the topic's retention deletes them at once or soon",
                    outlet=outlet,
                    topic=event.topic,
                    age_seconds=round(event.age_seconds),
                    retention_seconds=round(event.retention_seconds),
                    hint=f"{variable}=now stamps them afresh; or raise the topic's retention.ms",
                )
            case events.NullsFlattened(inlet) if allows(("nulls", inlet)):
                logger.warning(
                    "null values were delivered as empty, since ankka.flow.v1 has no null",
                    inlet=inlet,
                    hint="FLOW_OUTLET_<PORT>_EMPTY_AS_TOMBSTONE=true writes them back as null",
                )
            case events.OffsetsVanished(inlet, reason):
                logger.error("starting again from the beginning", inlet=inlet, reason=reason)
            case events.Reconfigured(settings):
                self._topics = _topics_of(settings)

    def _stall_began(self, partition: Partition, stall: Stall) -> None:
        allows = self._throttle.allows
        if any(allows((partition, turn)) for turn in range(_STALLS_TOLD)):
            self._untold.discard(partition)
            trace = stall.failure.trace
            details = self._describe(partition, stall) | ({"trace": trace} if trace else {})
            logger.warning("partition blocked; retrying", **details)
            return
        self._untold.add(partition)
        if allows((partition, "often")):
            event = "partition is blocked often; for now, only a long stall is logged"
            logger.warning(event, **self._describe(partition, stall))

    def _name(self, partition: Partition) -> dict[str, object]:
        topic = self._topics[partition.inlet]
        return {"inlet": partition.inlet, "topic": topic, "partition": partition.number}

    def _describe(self, partition: Partition, stall: Stall) -> dict[str, object]:
        return (
            self._name(partition)
            | offsets_of(partition, stall)
            | {
                "attempts": stall.attempts,
                "fault": stall.failure.fault.value,
                "reason": stall.failure.reason.value,
                "error": stall.failure.message,
            }
        )

    def _summarize(self, partition: Partition, stall: Stall, seconds: float) -> str:
        span = stall.span
        where = f"offsets {span.first} to {span.last}"
        if stall.offset is not None:
            where = f"offset {stall.offset}"
        if partition.inlet == TIMERS:
            where = "a timer"
        return (
            f"Inlet {partition.inlet}, partition {partition.number} of "
            f"{self._topics[partition.inlet]}, has been stalled for {seconds:.0f} s at {where} "
            f"({stall.failure.fault}): {stall.failure.message}"
        )
