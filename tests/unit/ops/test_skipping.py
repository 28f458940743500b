"""What `flow skip` makes of a status, and the file that it saves to."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sidecar.ops.errors import CommandError
from sidecar.ops.lines import Format, LineReader
from sidecar.ops.message import Message
from sidecar.ops.pods import Pod, ask
from sidecar.ops.records import save_durably
from sidecar.ops.report import explain
from sidecar.ops.skipping import find_stall
from sidecar.sdk.saved import read_batches


def partition(inlet="in", *, can_skip=True, **stall):
    stall = {
        "first_offset": 5,
        "last_offset": 9,
        "offset": 7,
        "attempts": 3,
        "seconds": 1,
        "error": "no",
        "fault": "streamlet",
        "reason": "batch_failed",
        "since": "",
        "next_retry": None,
        **stall,
    }
    return {
        "inlet": inlet,
        "topic": "t",
        "group": "g",
        "partition": 0,
        "state": "stalled",
        "committed_offset": 5,
        "end_offset": 10,
        "lag": 5,
        "records_in": 0,
        "stall": stall,
        **({"skipping": [], "skipped": []} if can_skip else {}),
    }


@pytest.fixture
def pod():
    """`pod(*pages)` serves each list of partitions in turn, and then the last for ever."""
    left, more = [], {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = {"pipeline": "p", "streamlet": "s", "ready": True, "not_ready": [], **more}
            page["partitions"] = left.pop(0) if len(left) > 1 else left[0]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(page).encode())

    def serve(*pages, **fields):
        more.update(fields)
        left[:] = pages
        return Pod.at(f"127.0.0.1:{server.server_port}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield serve
        server.shutdown()


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (partition(can_skip=False), "flow reset"),
        (partition(fault="broker", reason="corrupt_batch"), "cannot clear.*corrupt_batch"),
        (partition(fault="limit", reason="buffer_full"), "cannot clear.*buffer_full"),
        (partition(fault="limit", error="Raise FLOW_DECOMPRESS_MAX_BYTES"), "cannot clear"),
    ],
)
def test_a_skip_that_cannot_work_is_neither_made_nor_suggested(pod, entry, cause):
    with pytest.raises(CommandError, match=cause):
        find_stall(pod([entry]), None, 0, 7)
    (stalled,) = ask([pod([entry])])[0].stalls()
    assert "flow skip" not in explain(stalled).plain


def test_the_offset_lies_between_the_commit_and_the_end_of_the_batch(pod):
    too_large = pod([partition(fault="limit", reason="limit_exceeded")])
    assert find_stall(too_large, None, 0, 5) and find_stall(too_large, None, 0, 9)
    with pytest.raises(CommandError, match="behind the commit"):
        find_stall(too_large, None, 0, 4)


def test_narrowing_is_waited_out(pod):
    half, moving = partition(last_offset=6, offset=None), {**partition(), "stall": None}
    assert find_stall(pod([half], [moving], [partition()]), None, 0, 7).stall.offset == 7


def test_the_inlet_is_needed_only_when_several_are_stalled(pod):
    moving = {**partition("a"), "stall": None}
    assert find_stall(pod([moving, partition("b")]), None, 0, 7).partition.inlet == "b"
    both = pod([partition("a"), partition("b")])
    assert find_stall(both, "b", 0, 7).partition.inlet == "b"
    with pytest.raises(CommandError, match="a, b: choose with --inlet"):
        find_stall(both, None, 0, 7)


def record(offset, value=b"v"):
    return Message(value, None, [("h", None)], 0, offset, 1000)


def test_a_save_keeps_earlier_records_and_repeats_none(tmp_path):
    path = tmp_path / "link"
    (tmp_path / "saved").touch()
    path.symlink_to("saved")
    saves = [record(7), record(3), record(7), record(7, b"of another topic")]
    assert [save_durably(path, "in", each) for each in saves] == [1, 2, 2, 3]
    assert [each.offset for each in read_batches(tmp_path / "saved")[0]] == [7, 3, 7]


def test_saves_at_once_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: save_durably(tmp_path / "saved", "in", record(n)), range(16)))
    assert sorted(each.offset for each in read_batches(tmp_path / "saved")[0]) == list(range(16))


def test_send_knows_a_saved_file_by_its_first_line_alone(tmp_path):
    path = tmp_path / "saved"
    save_durably(path, "in", record(7, None))
    text = path.read_text()

    def read(content, is_saved=None):
        path.write_text(content)
        return LineReader(format=Format.JSON, is_saved=is_saved).read_file(path)

    assert read(text * 2) == [Message(None, None, [("h", None)])] * 2
    assert [each.value.decode() for each in read(text, is_saved=False)] == text.splitlines()
    assert [each.value.decode() for each in read(f"1\n{text}")] == ["1", *text.splitlines()]
    with pytest.raises(CommandError, match=r"line 1: .* version 1, not 2"):
        read(text.replace('"version": 1', '"version": 2'))
    with pytest.raises(CommandError, match="line 2: unknown field 'valeu'"):
        read(text.replace('"value"', '"valeu"'))
    with pytest.raises(CommandError, match="line 4: is from inlet 'b', and earlier lines from"):
        read(text + text.replace('"in"', '"b"'))
