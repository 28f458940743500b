import asyncio
import functools
from datetime import timedelta

import pytest

from sidecar import sdk
from sidecar.descriptor import DescriptorError
from sidecar.records import Columns, Row
from sidecar.sdk import Batch, Record
from sidecar.sdk.saved import UnreadableFile, read_batches, write_batches
from sidecar.sdk.testing import BatchFailed, Harness


def generator(self, batch):
    for record in batch:
        yield self.out.emit(record)


def returns_list(self, batch):
    return list(generator(self, batch))


async def coroutine(self, batch):
    await asyncio.sleep(0)
    return returns_list(self, batch)


async def async_generator(self, batch):
    for emit in generator(self, batch):
        yield emit


@functools.wraps(coroutine)
def decorated_coroutine(self, batch):
    return coroutine(self, batch)


@pytest.mark.parametrize(
    "process", [generator, returns_list, coroutine, async_generator, decorated_coroutine]
)
def test_every_form_of_process(streamlet, process):
    harness = Harness(streamlet(process))
    assert harness.run([b"a"]) == {"out": [Record(b"a", offset=0)], "other": []}
    assert harness.run([Record(b"b", b"k")])["out"] == [Record(b"b", b"k", offset=1)]


def test_a_single_emit_may_not_be_returned(streamlet):
    with pytest.raises(BatchFailed, match="returned one Forward; yield emits"):
        Harness(streamlet(lambda self, batch: self.out.forward(batch))).run([b"a"])


def test_hooks_and_batches_run_in_order_on_one_loop(streamlet):
    events, loops = [], set()

    def step(name):
        async def note(self, *_):
            events.append(name)
            loops.add(asyncio.get_running_loop())

        return note

    hooks = {name: step(name) for name in ("on_start", "configure", "on_stop")}
    with Harness(streamlet(step("process"), **hooks)) as harness:
        harness.run([b""])
    harness.close()
    assert events == ["on_start", "configure", "process", "on_stop"]
    assert len(loops) == 1


def test_parameters_are_typed(streamlet):
    subject = streamlet(
        generator,
        a=sdk.StringParameter("text"),
        b=sdk.IntegerParameter("count", default=1),
        c=sdk.DoubleParameter("ratio", default=1),
        d=sdk.BooleanParameter("flag", default=False),
        e=sdk.DurationParameter("wait", default="5m"),
        f=sdk.MemorySizeParameter("size", default="1 KiB"),
    )
    Harness(subject, {"text": "x", "count": "3", "wait": timedelta(microseconds=1500)})
    assert repr(sorted(subject.config.as_dict().items())) == repr(
        [
            ("count", 3),
            ("flag", False),
            ("ratio", 1.0),
            ("size", 1024),
            ("text", "x"),
            ("wait", timedelta(microseconds=1500)),
        ]
    )
    assert subject.config[subject.b] == subject.config.get("count") == 3
    for values, message in [
        ({}, "'text' has no default"),
        ({"text": "x", "count": "many"}, "parameter 'count': 'many' is not an integer"),
        ({"text": "x", "cuont": 1}, "did you mean count"),
    ]:
        with pytest.raises((ValueError, KeyError), match=message):
            Harness(subject, values)


def test_the_start_hook_cannot_mistake_a_default_for_the_deployed_value(streamlet):
    subject = streamlet(
        generator,
        url=sdk.StringParameter("url", default="localhost"),
        on_start=lambda self: self.config[self.url],
    )
    assert subject.config[subject.url] == "localhost"
    with pytest.raises(RuntimeError, match="parameters arrive from the sidecar after on_start"):
        Harness(subject, {"url": "production"})
    assert subject.config[subject.url] == "localhost"


def test_wrong_use(streamlet):
    two_inlets = streamlet(generator, side=sdk.JsonInlet("side", schema_name="a"))
    with pytest.raises(ValueError, match="say which inlet to use; the streamlet has: in, side"):
        Harness(two_inlets).run([b""])
    assert Harness(two_inlets).run([b""], inlet=two_inlets.side)["out"]
    with pytest.raises(TypeError, match="must be bytes, not dict"):
        Harness(streamlet(generator)).run([{"a": 1}])
    with pytest.raises(TypeError, match=r"write Subject\(\)"):
        Harness(type(two_inlets))
    with pytest.raises(DescriptorError, match="Subject: streamlet name 'Bad'"):
        Harness(streamlet(generator, name="Bad"))


ROWS = [
    Row(5, 1700, "clé".encode(), b'{"n":1}', (("h", b"\xff"), ("h", None), ("", b""))),
    Row(9, -1, None, None),
    Row(10, 0, b"\0\0\0\1", "a\u2028\u202eb\r\n".encode()),
]


def test_saved_records_are_readable_and_come_back_exactly(tmp_path):
    path = tmp_path / "stall.jsonl"
    batches = [Batch.from_columns("in", number, Columns.from_rows(ROWS)) for number in (2, 0)]
    assert write_batches(path, batches) == 6
    assert path.read_text(encoding="utf-8").splitlines()[:4] == [
        '{"format": "flow.records", "version": 1}',
        '{"inlet": "in", "partition": 2, "offset": 5, "timestamp_ms": 1700, "key": "clé", '
        '"headers": [["h", {"base64": "/w=="}], ["h", null], ["", ""]], "value": "{\\"n\\":1}"}',
        '{"inlet": "in", "partition": 2, "offset": 9, "timestamp_ms": -1, "key": null, '
        '"headers": [], "value": null}',
        '{"inlet": "in", "partition": 2, "offset": 10, "timestamp_ms": 0, '
        '"key": {"base64": "AAAAAQ=="}, "headers": [], "value": "a\\u2028\\u202eb\\r\\n"}',
    ]
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]
    read = [(batch.inlet, batch.partition, batch.columns.rows()) for batch in read_batches(path)]
    assert read == [("in", 2, ROWS), ("in", 0, ROWS)]


def test_a_saved_stall_fails_until_the_streamlet_is_fixed(streamlet, tmp_path):
    def broken(self, batch):
        for record in batch:
            sdk.json.loads(record.value)

    path = tmp_path / "stall.jsonl"
    write_batches(path, [Batch.from_columns("in", 2, Columns.from_rows(ROWS))])
    with pytest.raises(BatchFailed, match="inlet 'in' partition 2 failed at offset 9") as failed:
        Harness(streamlet(broken)).replay(path)
    assert isinstance(failed.value.__cause__, ValueError)
    fixed = Harness(streamlet(generator)).replay(path)
    assert [record.offset for record in fixed["out"]] == [5, 9, 10]


HEADING = '{"format": "flow.records", "version": 1}\n'
LINE = '{"inlet": "in", "partition": 0, "offset": 1, "value": "v"}\n'


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (HEADING, "holds no records"),
        (LINE, "line 1: a file of saved records starts with"),
        (HEADING.replace("1", "2") + LINE, "reads version 1, not 2"),
        (HEADING + "\n" + LINE[:20], "line 3: each line must be one whole JSON object"),
        (HEADING + LINE.replace("value", "valeu"), "did you mean value"),
        (HEADING + LINE.replace(', "value": "v"', ""), "value is missing"),
        (HEADING + LINE.replace('"v"', '{"n": 1}'), "value must be text in quotes"),
        (HEADING + LINE.replace('"v"', '{"base64": "!"}'), "not valid Base64"),
        (HEADING + LINE.replace("1", '"1"'), "offset must be a 64-bit integer"),
        (HEADING + LINE.replace('"v"', '"v", "headers": {}'), "headers must be a list"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_saved_file_names_the_line_and_the_cause(tmp_path, text, problem):
    (tmp_path / "f").write_text(text)
    with pytest.raises(UnreadableFile, match=problem):
        read_batches(tmp_path / "f")
