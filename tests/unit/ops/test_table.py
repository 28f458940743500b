from rich.console import Console

from sidecar.ops.status import PartitionStatus, Stall, Status
from sidecar.ops.table import Rates, status_lines, status_table


def statuses(committed, error=None):
    stall = error and Stall(5, 9, None, 3, 12.0, error)
    partitions = (
        PartitionStatus("in", "t", 0, "running", committed, 7, 0, None),
        PartitionStatus("in", "t", 1, "stalled" if stall else "idle", 5, None, 0, stall),
    )
    return {"a": Status(True, (), partitions), "b": Status(False, ("no topic",), ()), "c": None}


def rendered(table, width=200):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(table)
    return [" ".join(line.split()) for line in capture.get().splitlines()[2:]]


def test_the_table_has_a_row_a_partition_and_a_streamlets_error_stays_text():
    rates = Rates()
    for now, committed in [(0, 0), (10, 1000), (11, 2000), (12, 4000)]:
        rates.add(now, statuses(committed))
    assert rendered(status_table(statuses(4000, "[/b]\x1b[2J\n:smile:"), rates)) == [
        "a in 0 running 4,000 7 1,500",
        "a in 1 stalled 5 ? 0",
        "b none waiting",
        "c none waiting",
        r"a.in partition 1 is stalled in offsets 5 to 9 (12 s, 3 attempts): [/b]\x1b[2J\n:smile:",
        "b is not ready: no topic",
        "c: no answer from its sidecar yet",
    ]


def test_too_many_partitions_are_summed_by_inlet():
    assert rendered(status_table(statuses(10, "x"), max_rows=1))[0] == "a in 2 in all stalled 15 7"
    assert status_lines(statuses(10))[0] == "a.in: running, committed 15, lag 7"


def test_a_narrow_terminal_shortens_the_label_and_no_figure():
    table = status_table({"a" * 60: statuses(1_234_567_890)["a"]})
    assert rendered(table, width=60)[0].endswith("a… in 0 running 1,234,567,890 7")
