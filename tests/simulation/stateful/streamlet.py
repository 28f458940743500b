"""The scripted streamlet, with states, timers and a table."""

import marshal

from sidecar.protocol import packed
from sidecar.records import Columns, pack_column, split_column
from sidecar.records.layout import pack_int32s, pack_int64s
from sidecar.sdk._raised import Raised
from tests.simulation.stateful.model import Report, changes_for, hash_of
from tests.simulation.streamlet import Process, Stream
from tests.support.history import Rule


class StatefulProcess(Process):
    def __init__(self, world, name):
        super().__init__(world, name)
        # By partition number.
        self.assigned_at = {}

    def _new_stream(self, settings):
        return _StatefulStream(self, settings)


class _StatefulStream(Stream):
    def __init__(self, process, settings):
        super().__init__(process, settings)
        # By partition number: its batch, when that was assigned, and when the batch came.
        self._out = {}

    def _begin(self, batch):
        world, number = self._world, batch.partition
        if number in self._out:
            world.complain(Rule.TWO_IN_FLIGHT, f"{batch} came during {self._out[number][0]}")
        self._out[number] = batch, self._process.assigned_at[number], world.now()
        if batch.timer:
            self._running += 1
            seconds = world.scenario.work_time(len(batch.records)) * world.random.uniform(0.5, 1)
            self._later(seconds, self._answer_timers, batch)
        else:
            super()._begin(batch)

    def _end(self, delivery, messages, acknowledged=False):
        del self._out[delivery.source.number]
        super()._end(delivery, messages, acknowledged)

    def _emits(self, delivery, offsets):
        return [
            *super()._emits(delivery, offsets),
            *self._handle(delivery.source.number, len(offsets)),
        ]

    def _answer_timers(self, batch):
        if not self._is_open:
            return
        world, count = self._world, len(batch.records)
        done = world.random.randint(1, count) if world.is_by_record and world.toss() else count
        if world.strikes("failing timers", None) and world.random.random() < 0.8:
            offset = batch.records.offset_at(done - 1) if world.toss() else None
            messages = [self._dialect.fail(batch.batch_id, Raised(ValueError("no"), offset))]
        else:
            emits, first = self._handle(batch.partition, done), done if done < count else 0
            messages = list(packed.encode_answers(batch.batch_id, emits, 2**20, first))
        del self._out[batch.partition]
        self._running -= 1
        self._send(messages)

    def _handle(self, number, count):
        """The reports and the changes of the first so many records."""
        batch, assigned, started = self._out[number]
        values = {"chain": {}, "recent": {}, "rows": {}, "soon": {}, "late": {}}
        for name, entries in batch.entries:
            keys = split_column(entries.key_lengths, entries.keys)
            values[name].update(
                zip(keys, split_column(entries.value_lengths, entries.values), strict=True)
            )
        reports, changes = [], {}
        for index, row in enumerate(batch.records.rows()[:count]):
            chain, *seen = (values[name].get(row.key) for name in ("chain", "recent", "rows"))
            what = (batch.timer, -1) if batch.timer else (batch.inlet, row.offset)
            times = assigned, started, self._world.now()
            reports.append(Report(*what, row.timestamp, row.key, hash_of(chain), *seen, *times))
            for name, value in changes_for(reports[-1]).items():
                values[name][row.key] = value
                changes.setdefault(name, []).append((index, value))
        return [_audit(number, reports), *(_changes(*each) for each in changes.items())]


def _audit(number, reports):
    """One key for each task keeps its reports in order."""
    key_lengths, keys = pack_column([b"%d" % number] * len(reports))
    value_lengths, values = pack_column([marshal.dumps(tuple(each), 2) for each in reports])
    parts = Columns(len(reports), b"", b"", key_lengths, value_lengths, keys=keys, values=values)
    return packed.Emits("audit", b"", parts)


def _changes(name, changes):
    sources, values = zip(*changes, strict=True)
    if name in ("soon", "late"):
        parts = Columns(
            len(values), timestamps=pack_int64s([-1 if x is None else x for x in values])
        )
    else:
        value_lengths, joined = pack_column(values)
        parts = Columns(len(values), value_lengths=value_lengths, values=joined)
    return packed.Changes(name, pack_int32s(sources), parts)
