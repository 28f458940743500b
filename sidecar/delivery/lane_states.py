"""The states that a lane can be in, and every change between them."""

from enum import Enum, auto


class State(Enum):
    # A lane starts here. No batch is out or owed, and the next is cut from what has been fetched.
    READY = auto()
    # `flight` is with the streamlet.
    IN_FLIGHT = auto()
    # `redelivery` has failed, and waits for its time. Nothing is fetched.
    BACKING_OFF = auto()
    # `redelivery` is being fetched again, or waits for its turn.
    REDELIVERING = auto()


class Ownership(Enum):
    # A lane starts here. In no other does it fetch or send.
    OWNED = auto()
    # No batch starts, and those under way may reach their commit.
    DRAINING = auto()
    # The runtime may give the partition up.
    DRAINED = auto()
    # It ends here. If the partition comes back, it has a new lane.
    REVOKED = auto()


# Every change to another state, and why it happens. A batch is never sent during a backoff.
STATE_CHANGES = {
    (State.READY, State.IN_FLIGHT): "a batch is sent",
    (State.READY, State.BACKING_OFF): (
        "records are unreadable, too large or lost, a redelivery is inherited, or aborts repeat"
    ),
    (State.READY, State.REDELIVERING): "refused emits are dropped",
    (State.IN_FLIGHT, State.READY): "acknowledged, whole or in part, or an abort",
    (State.IN_FLIGHT, State.BACKING_OFF): "failed, made a bad emit, or broke the conversation",
    (State.IN_FLIGHT, State.REDELIVERING): (
        "interrupted, deferred, a half is acknowledged, refused emits are dropped, or an abort"
    ),
    (State.BACKING_OFF, State.REDELIVERING): (
        "the wait ends, a skip or a new streamlet cuts it short, or refused emits are dropped"
    ),
    (State.BACKING_OFF, State.READY): "the log has lost the batch, or an abort",
    (State.REDELIVERING, State.IN_FLIGHT): "the batch, or a part of it, is sent",
    (State.REDELIVERING, State.BACKING_OFF): (
        "records are unreadable, too large or lost, the streamlet it broke is back, "
        "or aborts repeat"
    ),
    (State.REDELIVERING, State.READY): "the rest is skipped, compacted away or lost, or an abort",
}
OWNERSHIP_CHANGES = {
    (Ownership.OWNED, Ownership.DRAINING): "a stop, or a rebalance that moves it",
    (Ownership.DRAINING, Ownership.DRAINED): "all that can finish is committed, or time is up",
    (Ownership.DRAINED, Ownership.REVOKED): "given up, or lost",
    (Ownership.OWNED, Ownership.REVOKED): "lost",
    (Ownership.DRAINING, Ownership.REVOKED): "lost",
}
