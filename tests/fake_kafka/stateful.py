"""A `Stage` whose streamlet counts each key's records, and tells what the table holds for it."""

import asyncio
from dataclasses import replace
from pathlib import Path

from sidecar.config.settings import Inlet, Outlet, Settings, Store
from sidecar.descriptor import Contract, Descriptor, Port, State, Timer
from sidecar.records import Columns, Row, split_column
from sidecar.state.stores import KafkaStores
from tests.fake_kafka.disk import Disk
from tests.fake_kafka.stage import Sidecar, Stage, now
from tests.support.batches import batch_of


class Counter(Sidecar):
    """A record's value `+` adds to its key's count, `-` deletes that, and `?` only tells it.

    `@1500` sets the timer `alarm` for that time. A batch takes `seconds`, and one of timers none.
    """

    def __init__(self, settings, cluster, disk):
        super().__init__(settings, cluster, lambda log: KafkaStores(settings, log, disk.open, now))
        self.disk, self.batches = disk, []
        # Each count is made this long.
        self.padding = 0
        self.seconds = 0.0
        # When each timer fired, and for which key.
        self.fired = []

    def send(self, batch_id, partition, records, entries, timer):
        loop, rows = asyncio.get_running_loop(), records.rows()
        if timer:
            self.fired += [(now(), row.key) for row in rows]
            ended = Columns.from_rows(row._replace(timestamp=-1) for row in rows)
            loop.call_soon(self._listener.acknowledged, batch_id, {f"timer/{timer}": ended})
            return
        self.batches.append((records, entries))
        held = {"count": {}, "rows": {}}
        for name, each in entries:
            keys = split_column(each.key_lengths, each.keys)
            held[name] |= zip(keys, split_column(each.value_lengths, each.values), strict=True)
        told, changes = [], []
        for row in rows:
            count = int(held["count"].get(row.key) or 0)
            if row.value in (b"+", b"-"):
                count = count + 1 if row.value == b"+" else 0
                held["count"][row.key] = (b"%d" % count).ljust(self.padding) if count else None
                changes.append(row._replace(value=held["count"][row.key]))
            table = held["rows"].get(row.key, b"")
            told.append(row._replace(value=b"%s=%d%s" % (row.key, count, table)))
        emits = {"out": Columns.from_rows(told)}
        emits |= {"state/count": Columns.from_rows(changes)} if changes else {}
        alarms = [x._replace(timestamp=int(x.value[1:])) for x in rows if x.value[:1] == b"@"]
        emits |= {"timer/alarm": Columns.from_rows(alarms)} if alarms else {}
        loop.call_later(self.seconds, self._listener.acknowledged, batch_id, emits)

    @property
    def store(self):
        return self.runtime.store_status()

    def failure(self, number=0):
        return next((task.failure for task in self.store.tasks if task.number == number), None)

    def is_running(self, *numbers):
        return [x.number for x in self.store.tasks if not x.is_restoring] == list(numbers or [0])


class StatefulStage(Stage):
    """It has the topics `changelog` and `rows` too."""

    def __init__(self, partitions=1, topic_settings=None, **stage):
        super().__init__(partitions, **stage)
        for topic in ("changelog", "rows"):
            self.cluster.create_topic(
                topic, partitions, is_compacted=True, settings=topic_settings or {}
            )

    def start(self, disk=None, *, has_state=True, ttl_ms=0, inlets=("in",), **settings):
        reader = Inlet(name="in", topic="in", group="group", connection=self.connection)
        writer = Outlet(name="out", topic="out", connection=self.connection)
        table = Port("rows", Contract("json", "rows", ""))
        store = Store(
            declared=Descriptor(
                "s",
                states=(State("count", ttl_ms),) * has_state,
                timers=(Timer("alarm"),) * has_state,
                tables=(table,),
            ),
            directory=Path(),
            changelog=replace(writer, topic="changelog") if has_state else None,
            tables={"rows": "rows"},
        )
        whole = Settings(
            pipeline="p",
            streamlet="s",
            inlets=tuple(replace(reader, name=each, topic=each) for each in inlets),
            outlets=(writer,),
            guarantee="exactly-once" if has_state else "at-least-once",
            store=store,
            **settings,
        )
        return Counter(whole, self.cluster, disk or Disk())

    def put(self, topic, records, number=0):
        """Each record is a key and a value."""
        log = self.cluster.partition(topic, number).log
        rows = [Row(log.end + n, int(now() * 1000), *each) for n, each in enumerate(records)]
        log.append([batch_of(rows[at : at + 500]) for at in range(0, len(rows), 500)])

    def put_state(self, records, number=0):
        """With an offset, as an operator would commit it, to go with the state."""
        self.put("changelog", records, number)
        self.group.offsets["in", number] = 0, -1, ""

    def ask(self, text, number=0, topic="in"):
        """Such as `a+ b-`."""
        self.put(topic, [(word[:-1].encode(), word[-1].encode()) for word in text.split()], number)

    @property
    def told(self):
        return b" ".join(self.written()).decode()
