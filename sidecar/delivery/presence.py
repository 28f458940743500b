"""Whether the streamlet is there, when to call it again, and which batch drove it away."""

from collections.abc import Sequence

from sidecar.delivery.batch import Blame, Flight
from sidecar.delivery.policy import Policy
from sidecar.delivery.types import Failure, Reason

_MAX_RECONNECT_BACKOFF = 10.0


class Presence:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        # Why there is no conversation.
        self.failure: Failure | None = Failure(
            Reason.STREAMLET_UNAVAILABLE, "the streamlet has not answered yet"
        )
        self.reconnect_at = 0.0
        self.is_by_record = False
        self._failures = 0
        self._had_a_batch = False

    def start(self, is_by_record: bool) -> None:
        self.failure, self.is_by_record = None, is_by_record

    def batch_sent(self) -> None:
        self._had_a_batch = True

    def lose(self, reason: str, now: float) -> Failure:
        # A batch that may be to blame backs off by itself, and the rest should not wait.
        did_last = now - self.reconnect_at > _MAX_RECONNECT_BACKOFF
        self._failures = 0 if self._had_a_batch or did_last else self._failures + 1
        self._had_a_batch = False
        self.reconnect_at = now + min(self._policy.backoff(self._failures), _MAX_RECONNECT_BACKOFF)
        self.failure = Failure(Reason.STREAMLET_UNAVAILABLE, reason)
        return self.failure


def find_culprits(
    flights: Sequence[Flight], named: int | None, policy: Policy, now: float
) -> dict[int, Blame]:
    """Which batches broke the conversation, by the best evidence there is. Empty, if unknown."""
    if any(flight.id == named for flight in flights):
        return {flight.id: Blame.CULPRIT for flight in flights if flight.id == named}
    if hung := {flight.id: Blame.HUNG for flight in flights if is_hung(flight, policy, now)}:
        return hung
    # If two that went alone are both out, the older has had all its time and broken nothing.
    alone = [flight for flight in flights if flight.went_alone or len(flights) == 1]
    return {alone[-1].id: Blame.CULPRIT} if alone else {}


def is_hung(flight: Flight, policy: Policy, now: float) -> bool:
    return policy.batch_timeout is not None and now - flight.sent_at >= policy.batch_timeout
