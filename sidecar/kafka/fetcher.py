"""Serves one inlet's standing requests for records, and keeps its end offsets fresh."""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from sidecar.config.settings import Inlet
from sidecar.delivery.terms import Failure, Fault, Partition
from sidecar.kafka import errors, wire
from sidecar.kafka.bulk import FetchedPartition
from sidecar.kafka.channel import Channel
from sidecar.kafka.cluster import Cluster
from sidecar.kafka.errors import KafkaTrouble
from sidecar.kafka.offsets import Offsets
from sidecar.runtime.log import LogListener

_QUICK_WAIT = 0.02
# An end offset is asked for when no fetch has brought it for this long.
_END_OFFSET_AGE = 1.0


@dataclass(slots=True, eq=False)
class _Want:
    offset: int
    max_bytes: int
    in_long_poll: bool = False
    # After an error, until the cluster's next refresh.
    resting: bool = False


@dataclass(slots=True)
class _Poller:
    channel: Channel
    is_long: bool
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    is_polling: bool = False


class Fetcher:
    """Each broker gets two pollers.

    The long one waits on the partitions that are at their end, which costs nothing while they are
    quiet. A partition cannot join a poll that is under way, so the quick one takes those that are
    behind or that missed it. Both may hold the same request, and the first answer wins.
    """

    def __init__(self, inlet: Inlet, cluster: Cluster, offsets: Offsets) -> None:
        self._inlet = inlet
        self._cluster = cluster
        self._offsets = offsets
        self._owned: dict[int, Partition] = {}
        # Oldest first. A broker fills its answer in this order, so everyone gets a turn.
        self._wants: dict[int, _Want] = {}
        self._ends: dict[int, int] = {}
        self._heard: set[int] = set()
        self._troubled: set[int] = set()
        self._pollers: dict[int, tuple[_Poller, _Poller]] = {}
        self._asking_for_ends: set[int] = set()
        # Until when the partitions are surely ours. Later, another may be delivering them.
        self.owned_until = 0.0

    async def run(self, listener: LogListener) -> None:
        self._listener = listener
        async with asyncio.TaskGroup() as self._tasks:
            self._cluster.on_refresh.append(self._wake_all)
            while True:
                await asyncio.sleep(_END_OFFSET_AGE)
                unheard, self._heard = self._owned.keys() - self._heard, set()
                for node, partitions in self._cluster.by_leader(unheard).items():
                    if node in self._asking_for_ends:
                        # It has not answered the last time yet, and may have been replaced.
                        self._cluster.doubt()
                    else:
                        self._asking_for_ends.add(node)
                        self._tasks.create_task(self._ask_for_ends(node, partitions))

    def own(self, partitions: Iterable[int]) -> None:
        self._owned = {number: Partition(self._inlet.name, number) for number in partitions}
        self._wants, self._ends, self._troubled = {}, {}, set()

    def fetch(self, number: int, offset: int, max_bytes: int) -> None:
        self._wants.pop(number, None)
        want = self._wants[number] = _Want(offset, max_bytes)
        self._route(number, want)

    def _route(self, number: int, want: _Want) -> None:
        node = self._cluster.leader(number)
        if node not in self._pollers:
            long, quick = (_Poller(self._cluster.channel(), is_long) for is_long in (True, False))
            self._pollers[node] = long, quick
            self._tasks.create_task(self._poll(node, long))
            self._tasks.create_task(self._poll(node, quick))
        long, quick = self._pollers[node]
        (long if self._is_at_end(number, want) and not long.is_polling else quick).wake.set()

    def _wake_all(self) -> None:
        for number, want in self._wants.items():
            want.resting = False
            if not want.in_long_poll:
                self._route(number, want)

    def _is_at_end(self, number: int, want: _Want) -> bool:
        return number in self._ends and want.offset >= self._ends[number]

    def _choose(self, node: int, poller: _Poller) -> dict[int, _Want]:
        long_is_polling = self._pollers[node][0].is_polling
        chosen = {}
        for number, want in self._wants.items():
            if want.resting or want.in_long_poll or self._cluster.leader(number) != node:
                continue
            is_for_long = self._is_at_end(number, want) and not long_is_polling
            if is_for_long == poller.is_long:
                chosen[number] = want
        return chosen

    async def _poll(self, node: int, poller: _Poller) -> None:
        max_wait = self._inlet.fetch_max_wait if poller.is_long else _QUICK_WAIT
        while True:
            poller.wake.clear()
            if wants := self._choose(node, poller):
                await self._poll_once(node, poller, wants, max_wait)
            else:
                await poller.wake.wait()

    async def _poll_once(
        self, node: int, poller: _Poller, wants: dict[int, _Want], max_wait: float
    ) -> None:
        asked = [(number, want.offset, want.max_bytes) for number, want in wants.items()]
        recreations = self._cluster.recreations
        self._mark(poller, wants, True)
        try:
            link = self._cluster.link(poller.channel, node)
            answers, throttle = await wire.fetch_records(link, self._inlet, asked, max_wait)
        except KafkaTrouble as trouble:
            for number, want in wants.items():
                self._rest(number, want, trouble)
            return
        finally:
            self._mark(poller, wants, False)

        for answer in answers:
            want = wants[answer.number]
            if self._wants.get(answer.number) is not want:
                continue
            if answer.error_code == errors.OFFSET_OUT_OF_RANGE:
                await self._confirm_loss(answer.number, want)
            elif answer.error_code:
                doing = f"cannot fetch from {self._inlet.topic}"
                self._rest(answer.number, want, errors.from_code(answer.error_code, doing))
            elif answer.data and time.monotonic() > self.owned_until:
                silence = f"the group {self._inlet.group} has not answered for session.timeout.ms"
                self._rest(answer.number, want, KafkaTrouble(silence))
            elif recreations == self._cluster.recreations:
                self._deliver(answer, want)
        for number, want in wants.items():
            if self._wants.get(number) is want and not (want.resting or want.in_long_poll):
                self._route(number, want)
        # Even with no quota to wait for: what just came goes to the streamlet before we ask again.
        await asyncio.sleep(throttle)

    def _mark(self, poller: _Poller, wants: dict[int, _Want], is_polling: bool) -> None:
        poller.is_polling = is_polling
        if poller.is_long:
            for want in wants.values():
                want.in_long_poll = is_polling

    def _deliver(self, answer: FetchedPartition, want: _Want) -> None:
        number, partition = answer.number, self._owned[answer.number]
        self._heard.add(number)
        self._see_end(number, answer.end_offset)
        self._recover(number)
        if answer.data and self._wants.get(number) is want:
            del self._wants[number]
            self._listener.fetched(partition, want.offset, answer.data, answer.aborted)

    async def _confirm_loss(self, number: int, want: _Want) -> None:
        try:
            start = (await self._offsets.at(wire.EARLIEST, [number]))[number]
            end = (await self._offsets.at(wire.LATEST, [number]))[number]
            if start <= want.offset <= end:
                # A leader that has just changed can say this of an offset that it does have.
                raise KafkaTrouble(f"offset {want.offset} of {self._inlet.topic} is not readable")
        except KafkaTrouble as trouble:
            self._rest(number, want, trouble)
            return
        if want.offset > end:
            # Most often because the topic was replaced, which is handled once it is known.
            self._cluster.doubt()
        if self._wants.get(number) is want:
            del self._wants[number]
            self._see_end(number, end)
            self._recover(number)
            self._listener.out_of_range(self._owned[number], want.offset, start)

    async def _ask_for_ends(self, node: int, partitions: list[int]) -> None:
        # The last known end stands if this fails, and the cluster reports why.
        with contextlib.suppress(KafkaTrouble):
            ends = await self._offsets.at(
                wire.LATEST, partitions, read_committed=self._inlet.read_committed
            )
            for number, end in ends.items():
                if number in self._owned and number not in self._heard:
                    self._see_end(number, end)
        self._asking_for_ends.discard(node)

    def _see_end(self, number: int, end: int) -> None:
        if self._ends.get(number) != end:
            self._ends[number] = end
            self._listener.end_seen(self._owned[number], end)

    def _rest(self, number: int, want: _Want, trouble: KafkaTrouble) -> None:
        if self._wants.get(number) is want:
            want.resting = True
            self._cluster.doubt()
            self._troubled.add(number)
            self._listener.read_troubled(self._owned[number], Failure(Fault.BROKER, str(trouble)))

    def _recover(self, number: int) -> None:
        if number in self._troubled:
            self._troubled.remove(number)
            self._listener.read_troubled(self._owned[number], None)
