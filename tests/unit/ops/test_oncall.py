import shlex
from datetime import UTC, datetime

import pytest

from sidecar.ops.moves import Move, parse_time
from sidecar.ops.pods import Pod, Stalled
from sidecar.ops.report import explain
from sidecar.ops.status import PartitionStatus, Stall, Status


@pytest.mark.parametrize(
    "text",
    [
        "2020-01-05T09:30:00Z",
        "2020-01-05 09:30 utc",
        " 2020-01-05T09:30z",
        "2020-01-05 10:30 +0100",
    ],
)
def test_a_time_with_a_zone_is_read(text):
    assert parse_time(text) == datetime(2020, 1, 5, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2020-01-05", "no time zone"),
        ("2020-01-05T09:30", "no time zone"),
        ("2020-01-05+01:00", "no time zone"),
        ("2020-01-05 09:30 CST", "not a time"),
        ("05/01/2020 09:30Z", "not a time"),
        ("1578216600", "not a time"),
        ("0001-01-01T00:00+05:00", "not a time"),
        ("2920-01-05T09:30Z", "in the future"),
    ],
)
def test_a_time_is_never_guessed(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(text)


def test_a_pod_s_address_is_read_in_each_of_its_spellings():
    for url, expected in {
        "localhost": (False, "localhost", 2050, "/status"),
        "[::1]:9/metrics": (False, "::1", 9, "/status"),
        "https://localhost/pods/a:2050/proxy/": (
            True,
            "localhost",
            443,
            "/pods/a:2050/proxy/status",
        ),
    }.items():
        assert Pod.at(url) == Pod(url, *expected)
    for url in ["", "localhost:port", "localhost:99999", "ftp://localhost", "a b", "http://[::1"]:
        with pytest.raises(ValueError, match="neither"):
            Pod.at(url)
    with pytest.raises(ValueError, match=r"takes no user or password$"):
        Pod.at("http://me:secret@localhost")


def test_a_move_counts_only_offsets_that_the_log_holds():
    assert Move(0, range(6, 10), 2, 8).effect == (
        "passes over 2 offsets, gives up 4 that Kafka has deleted"
    )
    assert Move(0, range(10), 50, 4).effect == "replays 6 offsets, comes back from past the end"
    assert Move(0, range(3, 10), None, 3).effect == "starts here"


@pytest.mark.parametrize(
    ("stall", "command"),
    [
        (Stall(5, 9, None, 1, 1, "x"), "inspect localhost --inlet 'a; b' --partition 0 --save"),
        (Stall(5, 5, None, 0, 1, "it is away"), "status --watch localhost"),
        (Stall(5, 5, 5, 1, 1, "too large", "limit"), "inspect localhost"),
        (Stall(5, 9, None, 1, 1, "no ACL", "broker"), "status --watch localhost"),
        (Stall(5, 9, 5, 1, 1, "set FLOW_ON_DATA_LOSS"), "inspect localhost"),
        (
            Stall(
                5,
                5,
                5,
                1,
                1,
                "FLOW_ON_DATA_LOSS",
                "broker",
                reason="log_truncated",
                resume_offset=3,
            ),
            "reset '' --partition 0 --to-offset 3",
        ),
    ],
)
def test_every_kind_of_stall_ends_in_a_command_that_is_safe_to_paste(stall, command, monkeypatch):
    monkeypatch.setenv("FLOW_BOOTSTRAP_SERVERS", "localhost:1")
    partition = PartitionStatus("a; b", "t", 0, "stalled", 5, 5, 0, stall)
    stalled = Stalled(Pod.at("localhost"), Status(True, (), (partition,)), partition, stall)
    typed = shlex.split(explain(stalled).plain.splitlines()[-1])
    assert shlex.join(typed).startswith(f"flow {command}")
