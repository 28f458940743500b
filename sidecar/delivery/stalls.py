"""When a stall begins, how old it is, and when it is over."""

from sidecar.delivery.events import Notice, StallBegan, StallChanged, StallCleared, StallLasted
from sidecar.delivery.lane import Lane, Obstacle, Stall


def review_stall(lane: Lane, obstacle: Obstacle | None, now: float) -> Notice | None:
    """Bring the lane's stall up to date. Its age runs for as long as the commit stays put."""
    stall = lane.stall
    if stall is None:
        if obstacle is None:
            return None
        lane.stall = Stall(lane.committed, max(obstacle.since, lane.moved_at), obstacle)
        return StallBegan(lane.partition, lane.stall)

    has_moved = lane.committed != stall.committed
    if obstacle is None:
        # One cause can give way to another, so only progress or an empty backlog ends a stall.
        if not has_moved and lane.lag != 0:
            return None
        lane.stall = None
        return StallCleared(lane.partition, now - stall.since)

    earlier, stall.obstacle = stall.obstacle, obstacle
    if has_moved:
        stall.committed, stall.since, stall.warned = lane.committed, now, False
    if not stall.warned and now - stall.since >= lane.policy.stall_warning_after:
        stall.warned = True
        return StallLasted(lane.partition, stall, now - stall.since)
    if (earlier.failure.reason, earlier.offset) != (obstacle.failure.reason, obstacle.offset):
        return StallChanged(lane.partition, stall)
    return None
