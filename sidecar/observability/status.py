"""The `/status` document: where each partition is and, if it is stalled, at what and why."""

import asyncio
from datetime import UTC, datetime, timedelta

from sidecar import __version__
from sidecar.config.settings import Store
from sidecar.delivery.snapshot import LaneSnapshot
from sidecar.delivery.types import TIMERS, Partition, Stall
from sidecar.runtime.stores import StoreStatus
from sidecar.runtime.supervisor import Runtime

# A client at its quota is throttled in short spells, with gaps between.
_THROTTLE_SHOWN_FOR = 10.0


def describe(runtime: Runtime) -> dict[str, object]:
    settings, snapshot = runtime.settings, runtime.snapshot()
    inlets = {inlet.name: inlet for inlet in settings.inlets}
    partitions = []
    for lane in snapshot.lanes:
        inlet = inlets.get(lane.partition.inlet, settings.inlets[0])
        described = {
            "inlet": lane.partition.inlet,
            "topic": inlet.topic,
            "group": inlet.group,
            "partition": lane.partition.number,
            "state": _state_of(lane),
            "committed_offset": lane.committed,
            "end_offset": lane.end_offset,
            "lag": lane.lag,
            "records_in": lane.records_in,
            "stall": lane.stall and _describe_stall(lane, lane.stall, snapshot.taken_at),
            "skipping": lane.skipping,
            "skipped": lane.skipped,
        }
        if lane.partition.inlet != TIMERS:
            partitions.append(described)
        elif lane.stall and settings.store and (changelog := settings.store.changelog):
            own = {"topic": changelog.topic, "committed_offset": None, "lag": None}
            partitions.append(described | own)
    not_ready, store = runtime.not_ready(), runtime.store_status()
    return {
        "pipeline": settings.pipeline,
        "streamlet": settings.streamlet,
        "version": __version__,
        "protocol": runtime.protocol,
        "guarantee": settings.guarantee,
        "ready": not not_ready,
        "not_ready": [each.message for each in not_ready],
        "not_ready_reasons": [each.reason.value for each in not_ready],
        "throttled": _describe_throttles(runtime),
        "partitions": partitions,
        **({"store": _describe_store(settings.store, store)} if settings.store and store else {}),
    }


def offsets_of(partition: Partition, stall: Stall) -> dict[str, object]:
    offsets = {
        "offset": stall.offset,
        "first_offset": stall.span.first,
        "last_offset": stall.span.last,
    }
    # Those of timers are made up, and would send an operator to the wrong record.
    return {**(dict.fromkeys(offsets) if partition.inlet == TIMERS else offsets)}


def _state_of(lane: LaneSnapshot) -> str:
    if lane.stall:
        return "stalled"
    return "restoring" if lane.is_restoring else "running" if lane.is_running else "idle"


def _describe_store(settings: Store, status: StoreStatus) -> dict[str, object]:
    partitions = [
        {
            "partition": task.number,
            "state": "restoring" if task.is_restoring else "running",
            "restore_remaining": task.remaining,
            "timer_lateness_seconds": round(task.timer_lateness, 3),
            "error": task.failure and task.failure.message,
        }
        for task in status.tasks
    ]
    changelog = settings.changelog and settings.changelog.topic
    return {"bytes": status.nbytes, "changelog": changelog, "partitions": partitions}


def _describe_throttles(runtime: Runtime) -> list[dict[str, object]]:
    now = asyncio.get_running_loop().time()
    return [
        {
            "port": port,
            "client_id": client_id,
            "quota": quota,
            "seconds": round(max(0, until - now), 3),
        }
        for port, client_id, quota, until, total_seconds in runtime.throttles()
        if total_seconds and now < until + _THROTTLE_SHOWN_FOR
    ]


def _describe_stall(lane: LaneSnapshot, stall: Stall, now: float) -> dict[str, object]:
    def on_the_wall(moment: float) -> str:
        return (datetime.now(UTC) + timedelta(seconds=moment - now)).isoformat(timespec="seconds")

    return {
        **offsets_of(lane.partition, stall),
        "attempts": stall.attempts,
        "since": on_the_wall(stall.since),
        "seconds": round(now - stall.since, 3),
        "next_retry": None if stall.next_retry is None else on_the_wall(stall.next_retry),
        "fault": stall.failure.fault.value,
        "reason": stall.failure.reason.value,
        "error": stall.failure.message,
        "resume_offset": stall.failure.resume_offset,
        "skip_error": lane.skip_error,
    }
