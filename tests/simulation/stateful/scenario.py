"""A scenario for exactly once, with a store, a table, and the faults of those."""

from dataclasses import replace
from pathlib import Path

from sidecar.config.settings import Store
from tests.simulation.scenario import Scenario, Trouble
from tests.simulation.stateful.model import DECLARED

OF_THE_STORE = ("full disk", "damaged store", "failing timers", "not compacted", "sidecar crash")


class StatefulScenario(Scenario):
    """Every record costs a report and changes, and may set a timer. So most runs are short."""

    durations = (*[0.3, 0.3, 1, 1, 1, 3] * 3, 10, 30)
    emit_patterns = ((0,), (0,), (0,), (0,), (1, 0, 0), (1, 0, 0), (1,), (1, 0, 2))

    def __init__(self, random, is_exactly_once):
        super().__init__(random, is_exactly_once)
        # For how long compaction keeps a deletion.
        self.tombstone_seconds = random.choice((3, 86_400))
        # When, in which partition, for which key, and the row, which is None for a deletion.
        moments = [random.choice((0, random.uniform(0, self.duration))) for _ in range(8)]
        self.rows = [
            (at, random.randrange(self.partitions["in"]), random.choice((b"a", b"b")), row)
            for version, at in enumerate(sorted(moments))
            for row in [random.choice((b"%d" % version, b"%d" % version, None))]
        ]

    def _choose_partitions(self):
        count = self._random.choice((1, 1, 1, 1, 1, 2, 2, 3))
        return dict.fromkeys(["in", "more"] if self._random.random() < 0.3 else ["in"], count)

    def _choose_troubles(self):
        random, troubles = self._random, super()._choose_troubles()
        for _ in range({"one fault": 1, "stormy": random.randint(0, 2)}.get(self.mood, 0)):
            kind, start = random.choice(OF_THE_STORE), random.uniform(0, self.duration)
            length = random.choice((0.3, 2, 7, 12)) if kind != "sidecar crash" else 2
            troubles.append(Trouble(kind, start, start + length))
        longest = random.choice((2, 2, 2, 2, 7, 7, 20))
        for each in troubles:
            each.end = min(each.end, each.start + longest)
        return troubles

    def _choose_settings(self):
        settings = super()._choose_settings()
        any_outlet = settings.outlets[0]
        store = Store(
            declared=DECLARED,
            directory=Path(),
            changelog=replace(any_outlet, name="changelog", topic="changelog"),
            tables={"rows": "rows"},
        )
        return replace(
            settings,
            protocol="packed",
            inlets=tuple(replace(inlet, group="in") for inlet in settings.inlets),
            outlets=(*settings.outlets, replace(any_outlet, name="audit", topic="audit")),
            store=store,
        )
