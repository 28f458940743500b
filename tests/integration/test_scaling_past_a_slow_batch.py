"""A replica joins while one batch is slow. Only that batch's partition waits for it."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.kafka import TIMEOUT, values
from tests.support.processes import free_port
from tests.support.scripted import forward
from tests.support.wait import wait_until

PARTITIONS = range(8)
# So that no drain gives up on the held batch while the test looks on.
PATIENT = {"FLOW_SHUTDOWN_TIMEOUT": "150s"}


@contextlib.contextmanager
def load(stage):
    """Writes to every partition until the block ends, and gives the values as they are sent."""
    producer, sent, stopping = stage.kafka.producer(), [], threading.Event()

    def write():
        while not stopping.wait(0.02):
            for partition in PARTITIONS:
                sent.append(b"%d" % len(sent))
                producer.produce(stage.topics["in"], sent[-1], partition=partition)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            yield sent
        finally:
            stopping.set()
    writing.result()
    assert producer.flush(TIMEOUT) == 0


def wait_for_commits(stage, partitions):
    before = stage.committed()

    def idle():
        now = stage.committed()
        return [each for each in partitions if now.get(each, 0) <= before.get(each, 0)]

    wait_until(lambda: not idle(), lambda: f"commits on {idle()}", 30)


# The assignor leaves a member its lowest partitions.
@pytest.mark.heavy
@pytest.mark.parametrize(("slow", "moves"), [(0, False), (7, True)], ids=["stays", "moves"])
def test_the_other_partitions_move_or_go_on_while_it_is_held(
    new_stage, scripted, gate, slow, moves
):
    stage, second_port = new_stage({"in": len(PARTITIONS)}), free_port()
    holding = threading.Event()

    def hold(streamlet, batch):
        if any(record.value == b"slow" for record in batch):
            holding.set()
            gate.wait()
        return forward(streamlet, batch)

    streamlets = scripted(stage.port, hold), scripted(second_port)
    first = stage.start_sidecar(**PATIENT)
    with load(stage) as sent:
        wait_for_commits(stage, PARTITIONS)
        stage.send(["slow"], partition=slow)
        wait_until(holding.is_set, "the slow batch")
        held_from = streamlets[0].deliveries(slow)[-1][0]

        second = stage.start_sidecar(second_port, **PATIENT)
        wait_until(
            lambda: len(second.partitions()) >= 3,
            lambda: f"three partitions to move; the first has {sorted(first.partitions())}",
            30,
        )
        # Twice, so that a commit that was already on its way proves nothing.
        for _ in range(2):
            wait_for_commits(stage, set(PARTITIONS) - {slow})
        moved = set(second.partitions())
        assert slow not in moved
        assert all(streamlets[1].deliveries(each) for each in moved)
        assert set(first.partitions()) >= {0, 1, 2, 3}
        assert stage.committed()[slow] <= held_from

        gate.set()
        wait_until(lambda: len(first.partitions()) == len(second.partitions()) == 4, "a split")
        assert (slow in second.partitions()) == moves
        wait_for_commits(stage, PARTITIONS)

    stage.wait_until_committed()
    assert sorted(values(stage.read())) == sorted([*sent, b"slow"])
    for partition, end in stage.kafka.end_offsets(stage.topics["in"]).items():
        batches = [each for streamlet in streamlets for each in streamlet.deliveries(partition)]
        assert [offset for batch in batches for offset in batch] == list(range(end))
