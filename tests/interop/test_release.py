"""A running group goes from the last release to this code and back, one member at a time."""

import contextlib
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from confluent_kafka import ConsumerGroupState

from tests.chaos import streamlet
from tests.chaos.evidence import gather
from tests.chaos.load import Load
from tests.support.by_record import serving
from tests.support.history import Fault
from tests.support.kafka import TIMEOUT, Record, unique, values
from tests.support.pipeline import Sidecar
from tests.support.processes import SIDECAR, free_port
from tests.support.release import require_release
from tests.support.stateful import COUNTER, program
from tests.support.wait import wait_until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

MEMBERS, PARTITIONS = 3, 6
NO_OFFSET, RESET = "no committed offset", "starting again from the beginning"


class Group:
    """Sidecars in numbered places, whose streamlets stay. It has what `gather` reads of a rig."""

    is_exactly_once = False

    def __init__(self, kafka, new_stage):
        def topic(name, partitions):
            return kafka.create_topic(name, partitions, {"message.timestamp.type": "LogAppendTime"})

        outlets = {"keyed": topic("keyed", 3), "unkeyed": topic("unkeyed", 2)}
        self.kafka, self.stage = kafka, new_stage({"in": topic("in", PARTITIONS)}, outlets)
        self.started, self.faults, self.moves, self.journals = time.time(), [], [], {}
        self.members, self.every_sidecar = {}, []
        self._ports = [free_port() for _ in range(MEMBERS)]
        poison = self.stage.folder / "poison"
        poison.touch()
        for place, port in enumerate(self._ports):
            journal = self.stage.folder / f"{place}.journal"
            self.journals[journal] = place
            command = [sys.executable, streamlet.__file__, journal, poison]
            self.stage.start_streamlet(command, port=port)

    def start(self, place, command):
        stage = self.stage
        env = stage.env | {"FLOW_PROCESS_ADDRESS": f"127.0.0.1:{self._ports[place]}"}
        self.members[place] = Sidecar(stage.processes, env, stage.folder / unique("state"), command)
        self.every_sidecar.append(self.members[place])

    def stop(self, place):
        sidecar = self.members.pop(place)
        assert sidecar.metric("flow_offset_resets_total") == 0
        assert sidecar.child.stop() == 0

    def settle(self):
        """Waits for equal shares, and then for every partition to commit. Gives the assignor."""
        wait_until(self._is_shared, lambda: f"equal shares: {self._shares()}", interval=0.1)
        before = self.stage.committed()
        assert len(before) == PARTITIONS, f"an owned partition has no offset: {before}"
        wait_until(
            lambda: all(offset > before[n] for n, offset in self.stage.committed().items()),
            lambda: f"every partition to pass {before}: {self.stage.committed()}",
            interval=0.1,
        )
        return wait_until(self._assignor, "a stable group")

    def times_logged(self, text):
        return sum(sidecar.child.output.count(text) for sidecar in self.every_sidecar)

    def _shares(self):
        return [list(sidecar.partitions()) for sidecar in self.members.values()]

    def _is_shared(self):
        shares = self._shares()
        owned = sorted(number for share in shares for number in share)
        return owned == list(range(PARTITIONS)) and len(set(map(len, shares))) == 1

    def _assignor(self):
        name = self.stage.group()
        group = self.kafka.admin.describe_consumer_groups([name])[name].result(TIMEOUT)
        return group.state == ConsumerGroupState.STABLE and group.partition_assignor


def test_the_release_is_not_this_checkout():
    root = Path(__file__).resolve().parents[2]
    interpreter = require_release()[:-2]
    program = "import sidecar.records as it; print(it.KERNEL, it.__file__)"
    printed = subprocess.check_output(
        [*interpreter, "-c", program], cwd=root, env={"PYTHONPATH": str(root)}, text=True
    )
    kernel, file = printed.split(maxsplit=1)
    assert kernel == "compiled"
    assert not Path(file).is_relative_to(root / "sidecar")


def test_a_group_under_load_is_upgraded_and_rolled_back(kafka, new_stage):
    release = require_release()
    group = Group(kafka, new_stage)
    stage = group.stage
    with contextlib.ExitStack() as cleanup:
        load = Load(kafka, stage.topics["in"], 300, 1)
        cleanup.callback(load.stop)
        for place in range(MEMBERS):
            group.start(place, release)
        first = group.settle()
        at_first_start = group.times_logged(NO_OFFSET)

        upgrade = []
        for place in range(MEMBERS):
            group.stop(place)
            without = group.settle()
            group.start(place, SIDECAR)
            upgrade.append((without, group.settle()))

        rollback = []
        for place in range(MEMBERS):
            group.stop(place)
            without = group.settle()
            began, committed = time.time(), stage.committed()
            group.start(place, release)
            rollback.append((without, group.settle()))
            if place == 0:
                group.faults.append(Fault("the assignor goes back to range", began, time.time()))
                safe_below = committed

        assert load.stop(TIMEOUT), "the load's last records were not confirmed"
    stage.wait_until_committed()
    for place in range(MEMBERS):
        group.stop(place)

    evidence = gather(group)
    assert evidence.violations == []
    assert evidence.records == load.sent
    # The one fault excuses batches that were in flight, and not what was committed before it.
    copies = Counter((each.source, each.offset, each.index) for each in evidence.history.outputs)
    repeated = [emit for emit, count in copies.items() if count > 1]
    assert [emit for emit in repeated if emit[1] < safe_below[emit[0]]] == []

    assert group.times_logged(NO_OFFSET) == at_first_start > 0
    assert group.times_logged(RESET) == 0

    # Each pair is the assignor once a member has left, and once its successor has joined.
    eager, sticky = "range", "cooperative-sticky"
    assert first == eager
    assert upgrade == [(eager, eager), (eager, eager), (sticky, sticky)]
    assert rollback == [(sticky, eager), (eager, eager), (eager, eager)]


_FORWARD = """
from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve

class Forward(Streamlet):
    name = "stage"
    inlet = JsonInlet("in", schema_name="a.v1")
    out = JsonOutlet("out", schema_name="a.v1")

    def process(self, batch):
        return map(self.out.emit, batch)

serve(Forward())
"""


def test_process_record_loses_nothing_behind_the_released_sidecar(new_stage):
    stage = new_stage()
    stage.send([Record(b"%d" % n, b"key %d" % (n % 7)) for n in range(60)])
    with serving(stage, concurrency=4, poisoned={23}) as streamlet:
        env = stage.env | {"FLOW_PROCESS_ADDRESS": f"127.0.0.1:{stage.port}"}
        sidecar = Sidecar(stage.processes, env, stage.folder / "state", require_release())
        assert sidecar.wait_for_stall(attempts=2)["offset"] == 23
        assert (stage.committed(), stage.read()) == ({0: 0}, [])
        streamlet.poisoned.clear()
        stage.wait_until_committed()
    assert list(map(int, values(stage.read()))) == list(range(60))
    assert sorted(streamlet.succeeded) == list(range(60))


def test_a_streamlet_with_state_turns_the_released_sidecar_down(new_stage):
    stage = new_stage()
    stage.send([Record("x", "a")])
    stage.start_streamlet(program(COUNTER))
    env = stage.env | {"FLOW_PROCESS_ADDRESS": f"127.0.0.1:{stage.port}"}
    sidecar = Sidecar(stage.processes, env, stage.folder / "state", require_release())
    assert "state" in sidecar.wait_until_not_ready("INVALID_ARGUMENT")
    assert (stage.committed(), stage.read()) == ({}, [])


def test_the_released_sdk_gets_one_batch_in_a_message(new_stage):
    stage = new_stage({"in": PARTITIONS}, {"out": PARTITIONS})
    sent = [Record(b"%d" % n, b"key %d" % n) for n in range(600)]
    stage.send(sent)
    stage.start_streamlet([*require_release()[:-2], "-c", _FORWARD])
    sidecar = stage.start_sidecar()
    stage.wait_until_committed()
    assert sorted(values(stage.read())) == sorted(values(sent))
    assert sidecar.status()["protocol"] == "flow.packed.v1"
