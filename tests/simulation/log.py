"""`runtime.log.Log` in memory. tests/integration/test_log_contract.py holds it to the real one."""

import asyncio
import contextlib
import functools
from dataclasses import dataclass

from sidecar.delivery.terms import Failure, Fault, Partition
from sidecar.records import Columns, split_by_partition, split_by_size
from sidecar.runtime.log import CommitFailed, WriteRefused

_RETRY = 1.0


class Weather:
    """How the cluster treats its clients. This one is always fair."""

    def latency(self):
        return 0.001

    def heartbeat(self):
        return 0.1

    def toss(self):
        return False

    def strikes(self, kind, subject):
        """Whether a fault of this kind is on for a partition, an inlet's name or some emits."""
        return False


@dataclass(eq=False)
class _Want:
    offset: int
    max_bytes: int
    is_parked: bool = False


class _TermOver(Exception):
    pass


class MemoryLog:
    def __init__(self, name, groups, sinks, weather):
        self.name = name
        self._groups = groups
        self._sinks = sinks
        self._weather = weather
        self._terms = {}
        self._wants = {}
        self._troubled = set()
        self._unkeyed = 0
        # A crashed process sends nothing more, though what is on the wire still arrives.
        self.is_dead = False

    async def run(self, listener):
        self._listener = listener
        self._later = asyncio.get_running_loop().call_later
        async with asyncio.TaskGroup() as tasks:
            for inlet in self._groups:
                tasks.create_task(self._stay_in_group(inlet))

    async def leave(self):
        for inlet, group in self._groups.items():
            while self._weather.strikes("commit outage", inlet):
                await asyncio.sleep(_RETRY)
            group.remove(self)

    def not_ready(self):
        return [f"inlet {inlet}: joining" for inlet in self._groups if inlet not in self._terms]

    def fetch(self, partition, offset, max_bytes):
        assert partition.number in self._terms[partition.inlet].committed, "not ours"
        want = self._wants[partition] = _Want(offset, max_bytes)
        slowness = 3 if self._weather.strikes("slow reads", partition) else 0
        self._later(self._weather.latency() + slowness, self._serve, partition, want)

    def check(self, emits):
        for outlet, records in emits.items():
            sink = self._sinks[outlet]
            if sink.is_compacted and records.has_null_key():
                return Failure(Fault.STREAMLET, f"an emit to '{outlet}' has no key")
            if any(part.nbytes > sink.max_bytes for part in split_by_size(records, sink.max_bytes)):
                return Failure(Fault.LIMIT, f"an emit to '{outlet}' is too large")
        return None

    async def write(self, emits, delayed):
        weather, waiting, refused = self._weather, {}, {}
        self._unkeyed += 1
        for outlet, records in emits.items():
            count = self._sinks[outlet].partitions
            for number, part in split_by_partition(records, count, self._unkeyed % count).items():
                waiting[outlet, number] = part
        # Appended, though the answer was lost. The broker knows a retry of these for what it is.
        appended = set()

        def append(place, part):
            if place not in appended:
                appended.add(place)
                self._sinks[place[0]].on_append(place[1], part)

        try:
            await asyncio.sleep(weather.latency())
            while True:
                for place, part in list(waiting.items()):
                    if weather.strikes("write outage", part) and (place[1] or weather.toss()):
                        if weather.toss():
                            append(place, part)
                        continue
                    del waiting[place]
                    if place not in appended and self._refuses(place, part):
                        refused.setdefault(place[0], []).append(part)
                    else:
                        append(place, part)
                if not waiting:
                    break
                delayed(Failure(Fault.BROKER, "the leader is away"))
                await asyncio.sleep(_RETRY)
        except asyncio.CancelledError:
            for place, part in waiting.items():
                if weather.toss() and not self._refuses(place, part):
                    self._later(weather.latency() * 10, append, place, part)
            raise
        if refused:
            unconfirmed = {outlet: Columns.concat(parts) for outlet, parts in refused.items()}
            raise WriteRefused(Failure(Fault.BROKER, "the broker refuses"), unconfirmed)

    async def commit(self, inlet, epoch, offsets):
        term, weather = self._terms.get(inlet), self._weather
        if term is None or term.generation != epoch or term.lost.is_set():
            raise CommitFailed("the partitions are no longer ours")
        answer = asyncio.get_running_loop().create_future()

        def arrive():
            is_out = weather.strikes("commit outage", inlet)
            is_heard = not is_out or weather.toss()
            is_stored = is_heard and self._groups[inlet].commit(self, term, offsets)
            if is_heard and not is_stored:
                term.lost.set()
            if not answer.done():
                answer.set_result(is_stored and not is_out)

        self._later(weather.latency(), arrive)
        if not await answer:
            await asyncio.sleep(weather.latency() * (100 if weather.toss() else 1))
            raise CommitFailed("the coordinator did not say yes")

    def _refuses(self, place, part):
        sink = self._sinks[place[0]]
        if sink.is_compacted and part.has_null_key():
            return True
        return place[1] == 0 and self._weather.strikes("refusal", part)

    async def _stay_in_group(self, inlet):
        while True:
            await asyncio.sleep(self._weather.latency())
            term = await self._groups[inlet].join(self)
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._hold(inlet, term))
                    await term.lost.wait()
                    raise _TermOver
            except* _TermOver:
                pass

    async def _hold(self, inlet, term):
        with contextlib.ExitStack() as undo:
            self._terms[inlet] = term
            self._listener.assigned(inlet, term.generation, term.committed)
            undo.callback(self._listener.revoked, inlet)
            undo.callback(self._terms.pop, inlet)
            for number in term.committed:
                partition, shelf = Partition(inlet, number), self._groups[inlet].shelves[number]
                wake = functools.partial(self._appended, partition)
                shelf.on_append.append(wake)
                undo.callback(shelf.on_append.remove, wake)
                undo.callback(self._wants.pop, partition, None)
                undo.callback(self._troubled.discard, partition)
                self._later(self._weather.heartbeat(), self._tell_end, partition, term)
            await term.ending.wait()
            await self._listener.drain(inlet)
        raise _TermOver

    def _shelf(self, partition):
        return self._groups[partition.inlet].shelves[partition.number]

    def _tell_end(self, partition, term):
        if self._terms.get(partition.inlet) is term:
            self._listener.end_seen(partition, self._shelf(partition).end)

    def _appended(self, partition):
        want = self._wants.get(partition)
        if want is not None and want.is_parked:
            want.is_parked = False
            self._later(self._weather.latency(), self._serve, partition, want)
        term = self._terms[partition.inlet]
        self._later(self._weather.heartbeat(), self._tell_end, partition, term)

    def _serve(self, partition, want):
        listener, shelf = self._listener, self._shelf(partition)
        if self._wants.get(partition) is not want or self.is_dead:
            return
        if self._weather.strikes("read outage", partition):
            self._troubled.add(partition)
            listener.read_troubled(partition, Failure(Fault.BROKER, "the leader is away"))
            self._later(_RETRY, self._serve, partition, want)
            return
        listener.end_seen(partition, shelf.end)
        if partition in self._troubled:
            self._troubled.remove(partition)
            listener.read_troubled(partition, None)
            if self._wants.get(partition) is not want:
                return
        if want.offset == shelf.end:
            want.is_parked = True
            return
        del self._wants[partition]
        if not shelf.start <= want.offset < shelf.end:
            listener.out_of_range(partition, want.offset, shelf.start)
            return
        data, aborted = shelf.read(want.offset, want.max_bytes)
        if self._weather.strikes("corruption", partition):
            # In the first batch's CRC.
            data = data[:20] + bytes([data[20] ^ 1]) + data[21:]
        listener.fetched(partition, want.offset, data, aborted)
