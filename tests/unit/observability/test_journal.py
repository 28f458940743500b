from structlog.testing import capture_logs

from sidecar.observability.journal import Journal
from tests.support.rig import Rig
from tests.unit.config.helpers import settings


def test_a_streamlet_that_fails_every_other_batch_does_not_flood_the_log():
    rig = Rig(2, stall_warning_after=10)
    for _ in range(50):
        rig.produce(0)
        rig.fail()
        rig.wait_for_batch()
        rig.acknowledge()
    for number in (0, 1):
        rig.produce(number)
        rig.fail(number)
    rig.wait(12)
    rig.acknowledge()

    posted = []
    journal = Journal(settings(), posted.append)
    with capture_logs() as lines:
        for event in rig.events:
            journal.observe(event)
    assert [(line["partition"], line["event"]) for line in lines] == [
        *[(0, "partition blocked; retrying"), (0, "stall cleared")] * 5,
        (0, "partition is blocked often; for now, only a long stall is logged"),
        (1, "partition blocked; retrying"),
        (0, "partition stalled"),
        (1, "partition stalled"),
        (0, "stall cleared"),
    ]
    assert len(posted) == 2
