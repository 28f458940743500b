"""What the on-call commands make of a store, and of stalls that have no record."""

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.ops.pods import ask
from sidecar.ops.skipping import find_stall
from sidecar.ops.table import status_lines
from tests.unit.ops.test_skipping import partition, pod  # noqa: F401

NO_OFFSETS = dict.fromkeys(("committed_offset", "end_offset", "lag"))
TIMERS = partition("(timers)", first_offset=None, last_offset=None, offset=None) | NO_OFFSETS
RESTORING = partition() | {"partition": 1, "state": "restoring", "stall": None}
IDLE = partition() | {"state": "idle", "stall": None}


def kept(number, state, remaining=None, lateness=0, error=None):
    figures = {"restore_remaining": remaining, "timer_lateness_seconds": lateness}
    return {"partition": number, "state": state, "error": error, **figures}


@pytest.fixture
def serve(pod):  # noqa: F811
    partitions = [kept(0, "running", lateness=90.2), kept(1, "restoring", 1234, error="no leader")]
    store = {"bytes": 3 << 20, "changelog": "log", "partitions": partitions}
    return lambda *entries: pod(list(entries), store=store, guarantee="exactly-once")


def flow(*words):
    result = CliRunner().invoke(app, list(words), catch_exceptions=False)
    assert result.exit_code == 1 and "None" not in result.output
    return " ".join(result.output.split())


def test_a_restore_and_stalled_timers_are_shown(serve):
    served = serve(IDLE, RESTORING, TIMERS)
    printed = flow("status", served.url)
    for expected in (
        "(timers) 0 stalled ? ? ?",
        "in 1 restoring 5",
        "the timers of partition 0 are stalled",
        "has a store of 3.0 MiB, and the changelog log",
        "is restoring 1 partition, with 1,234 offsets to read",
        "0 of 2 partitions stalled, on 1 sidecar; 1 exactly-once; timers stalled in 1 partition",
    ):
        assert expected in printed
    assert "flow inspect" not in printed and "flow skip" not in printed
    assert status_lines({"a": ask([served])[0].status})[1:] == [
        "a.in: restoring, committed 10, lag 10",
        "a.(timers) partition 0 is stalled (1 s, 3 attempts): no",
        "a is restoring 1 partition, with 1,234 offsets to read",
        "a has timers that are 90 s late",
        "a cannot restore: no leader",
    ]


@pytest.mark.parametrize("entry", [TIMERS, partition(fault="limit", reason="store_failed")])
def test_no_record_is_read_or_skipped_for_timers_or_the_store(serve, entry):
    url = serve(entry).url
    assert "No record is at fault" in flow("inspect", url)
    refusal = flow("skip", url, "--partition", "0", "--offset", "7")
    assert "a timer is no record" in refusal or "a skip cannot clear" in refusal


def test_a_record_can_be_skipped_beside_stalled_timers(serve):
    assert find_stall(serve(TIMERS, partition()), None, 0, 7).partition.inlet == "in"


def test_lost_state_is_accepted_without_moving_the_group(serve):
    lost = partition(fault="broker", reason="state_lost", error="set FLOW_ON_DATA_LOSS")
    assert "flow reset g --partition 0 --topic t --to-offset 5" in flow("status", serve(lost).url)
