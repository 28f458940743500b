"""The `/status` document: where each partition is and, if it is stalled, at what and why."""

import asyncio
from datetime import UTC, datetime, timedelta

from sidecar import __version__
from sidecar.delivery.types import Stall
from sidecar.runtime.supervisor import Runtime

# A client at its quota is throttled in short spells, with gaps between.
_THROTTLE_SHOWN_FOR = 10.0


def describe(runtime: Runtime) -> dict[str, object]:
    settings, snapshot = runtime.settings, runtime.snapshot()
    inlets = {inlet.name: inlet for inlet in settings.inlets}
    partitions = []
    for lane in snapshot.lanes:
        inlet = inlets[lane.partition.inlet]
        stall = lane.stall and _describe_stall(lane.stall, lane.skip_error, snapshot.taken_at)
        partitions.append(
            {
                "inlet": inlet.name,
                "topic": inlet.topic,
                "group": inlet.group,
                "partition": lane.partition.number,
                "state": "stalled" if lane.stall else "running" if lane.is_running else "idle",
                "committed_offset": lane.committed,
                "end_offset": lane.end_offset,
                "lag": lane.lag,
                "records_in": lane.records_in,
                "stall": stall,
                "skipping": lane.skipping,
                "skipped": lane.skipped,
            }
        )
    not_ready = runtime.not_ready()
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
    }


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


def _describe_stall(stall: Stall, skip_error: str | None, now: float) -> dict[str, object]:
    def on_the_wall(moment: float) -> str:
        return (datetime.now(UTC) + timedelta(seconds=moment - now)).isoformat(timespec="seconds")

    return {
        "first_offset": stall.span.first,
        "last_offset": stall.span.last,
        "offset": stall.offset,
        "attempts": stall.attempts,
        "since": on_the_wall(stall.since),
        "seconds": round(now - stall.since, 3),
        "next_retry": None if stall.next_retry is None else on_the_wall(stall.next_retry),
        "fault": stall.failure.fault.value,
        "reason": stall.failure.reason.value,
        "error": stall.failure.message,
        "resume_offset": stall.failure.resume_offset,
        "skip_error": skip_error,
    }
