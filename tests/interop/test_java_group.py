"""One group shared with a Java consumer, as while one kind of sidecar replaces the other."""

import itertools

import pytest

from tests.support.java_client import JavaClient, printed_records
from tests.support.kafka import Record
from tests.support.wait import wait_until


@pytest.mark.heavy
def test_a_rolling_swap_each_way_splits_the_partitions_and_repeats_nothing(
    new_stage, scripted, kafka, processes, tmp_path
):
    stage, java = new_stage({"in": 4}), JavaClient(kafka, processes, tmp_path)
    topic, numbers = stage.topics["in"], itertools.count()

    def send_and_finish():
        stage.send([Record(b"%d" % next(numbers), partition=n % 4) for n in range(40)])
        stage.wait_until_committed()

    def wait_until_it_owns(count):
        wait_until(lambda: len(sidecar.partitions()) == count, f"{count} partitions")

    # The oldest member leads: first Java, and then the sidecar.
    old = java.start_consumer(stage.group(), topic)
    scripted(stage.port)
    send_and_finish()
    sidecar = stage.start_sidecar()
    wait_until_it_owns(2)
    send_and_finish()
    old.stop()
    wait_until_it_owns(4)
    send_and_finish()
    new = java.start_consumer(stage.group(), topic)
    wait_until_it_owns(2)
    send_and_finish()
    assert sidecar.child.stop() == 0
    send_and_finish()

    shares = [printed_records(old)[topic], stage.read(), printed_records(new)[topic]]
    assert [len(share) for share in shares] == [60, 80, 60]
    assert sorted(int(record.value) for share in shares for record in share) == list(range(200))
