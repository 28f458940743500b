"""Which batches one worker process may run together, so that one that kills it harms no other.

It is the sidecar's own rule for a broken conversation, which the sidecar cannot apply here: it does
not know which partitions share a worker.
"""

from collections import deque

from sidecar.protocol.packed import Batch
from sidecar.sdk._processing import Place

# Nobody waits for a batch that has run this long, or one that hangs would stop them all.
PATIENCE = 20.0


class Isolation:
    """A partition whose batch was running when the worker died goes alone, until it is answered."""

    def __init__(self) -> None:
        self.waiting: deque[Batch] = deque()
        # By id, oldest first: each batch's partition, and when it started.
        self._running: dict[int, tuple[Place, float]] = {}
        self._suspects: set[Place] = set()

    def take(self, now: float) -> list[Batch]:
        """Those that may start, first come, first served."""
        taken = []
        while self.waiting:
            place = self.waiting[0].inlet, self.waiting[0].partition
            if self._suspects:
                others = {its for its, since in self._running.values() if now - since < PATIENCE}
                if others and not self._suspects.isdisjoint({place, *others}):
                    break
            taken.append(self.waiting.popleft())
            self._running[taken[-1].batch_id] = place, now
        return taken

    def answered(self, batch_id: int) -> bool:
        """Whether it was running."""
        if running := self._running.pop(batch_id, None):
            self._suspects.discard(running[0])
        return running is not None

    def worker_died(self) -> list[int]:
        """Gives the ids of the batches that died with it."""
        lost, self._running = self._running, {}
        self._suspects.update(place for place, _ in lost.values())
        return list(lost)
