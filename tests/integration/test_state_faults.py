"""Three pods count through kills, freezes and rebalances, on real Kafka."""

import shutil
from itertools import cycle
from random import Random

import pytest

from tests.chaos.freezing import frozen
from tests.support.kafka import Record
from tests.support.processes import free_port
from tests.support.stateful import COUNTER, StatefulStage, program
from tests.support.wait import wait_until

KEYS = [f"key-{n}" for n in range(300)]
PARTITIONS, FAULTS, ROUNDS_A_FAULT = 6, 24, 5


class Pod:
    def __init__(self, stage, disk, keeps_disk):
        self._stage, self._disk, self._keeps_disk = stage, disk, keeps_disk
        self._port = free_port()
        self.start_streamlet()
        self.start_sidecar()

    def start_streamlet(self):
        self.streamlet = self._stage.start_streamlet(program(COUNTER), port=self._port)

    def start_sidecar(self):
        if not self._keeps_disk:
            shutil.rmtree(self._disk, ignore_errors=True)
        self.sidecar = self._stage.start_sidecar(self._port, FLOW_STORE_DIR=self._disk)

    @property
    def running(self):
        store = self.sidecar.status().get("store", {"partitions": []})
        return {each["partition"] for each in store["partitions"] if each["state"] == "running"}

    @property
    def emits(self):
        return self.sidecar.metric("flow_records_out_total", outlet="out")


def kill_the_sidecar(pod, others):
    pod.sidecar.child.kill()
    pod.start_sidecar()


def kill_the_streamlet(pod, others):
    pod.streamlet.kill()
    pod.start_streamlet()


def freeze_past_its_session(pod, others):
    with frozen(pod.sidecar.child.pid):
        wait_until(
            lambda: sum(len(x.sidecar.partitions()) for x in others) == PARTITIONS, "a rebalance"
        )


def stop_and_start(pod, others):
    assert pod.sidecar.child.stop() == 0
    pod.start_sidecar()


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("keeps_disk", [False, True], ids=["empty disks", "kept disks"])
def test_300_keys_each_count_from_1_to_120(kafka, processes, tmp_path, keeps_disk):
    stage, random = StatefulStage(kafka, processes, tmp_path, PARTITIONS), Random(keeps_disk)
    stage.env["FLOW_TRANSACTION_TIMEOUT"] = "3s"
    # Many small batches, so that a fault finds a transaction open.
    stage.env["FLOW_BATCH_MAX_RECORDS"] = 10
    pods = [Pod(stage, tmp_path / f"disk-{number}", keeps_disk) for number in range(3)]
    faults = cycle(
        [
            kill_the_sidecar,
            freeze_past_its_session,
            stop_and_start,
            kill_the_sidecar,
            kill_the_streamlet,
            freeze_past_its_session,
        ]
    )
    for turn in range(FAULTS):
        wait_until(
            lambda: all(len(pod.running) == 2 for pod in pods), "every pod to have its share"
        )
        pod, *others = random.sample(pods, len(pods))
        before, records = pod.emits, [Record("slow 0.004", key) for key in KEYS * ROUNDS_A_FAULT]
        # Each key's timer is set once, by a record that a fault is about to meet.
        for index in range(turn, len(KEYS), FAULTS):
            records[index] = Record(f"alarm {random.uniform(0, 5)}", KEYS[index])
        stage.send(records)
        wait_until(lambda: pod.emits > before + 50, "work to be under way", interval=0.01)  # noqa: B023
        next(faults)(pod, others)

    stage.wait_until_committed()
    wait_until(lambda: len(stage.kept()) == len(KEYS), "every timer to have fired")
    outputs = stage.outputs(121 * len(KEYS))
    assert outputs.keys() == set(KEYS)
    for key, written in outputs.items():
        (rang,) = (index for index, value in enumerate(written) if value.startswith("rang"))
        assert written.pop(rang) == f"rang at {rang}", key
        assert written == [str(count) for count in range(1, 121)], key
    assert stage.kept() == {f"state/count/{key}".encode(): (0, b"120") for key in KEYS}
    uncommitted = stage.read(config={"isolation.level": "read_uncommitted"})
    aborted = len(uncommitted) - 121 * len(KEYS)
    assert aborted > 0
    print(f"{FAULTS} faults; aborted transactions held {aborted} emits")
