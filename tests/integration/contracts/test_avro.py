"""Avro on real topics, with a fake registry: the opt-in, an outage, and the tools."""

import json
import sys

import pytest

from tests.support.contracts import ORDERS, Project, flow
from tests.support.registry import (
    ORDER,
    ORDER_WITH_NOTE,
    Answer,
    FakeRegistry,
    record,
    write_doubler,
)

A_21 = b"\0\0\0\0\1" + b"\x02a" + b"\x2a"


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.delenv("FLOW_REGISTRY_URL", raising=False)
    with FakeRegistry() as fake:
        fake.add("orders.v1", ORDER)
        yield fake


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def unavailable(method, path):
    raise Answer(503, 503, "starting up")


def test_verify_wants_the_opt_in(project):
    write_doubler(project)
    blueprint = """blueprint { name = shop, streamlets.stage = stage, %s
        topics { a.consumers = [stage.in], b.producers = [stage.out] } }"""
    refused = flow("verify", project.write("b.conf", blueprint % ""))
    assert refused.exit_code == 1 and "blueprint.formats = [json, avro]" in refused.stderr
    assert (
        flow("verify", project.write("b.conf", blueprint % "formats = [json, avro]")).exit_code == 0
    )


def test_the_sidecar_wants_it_too_and_loses_nothing_in_an_outage(project, registry, new_stage):
    stage, address = new_stage(), {"FLOW_REGISTRY_URL": registry.url}
    stage.start_streamlet(
        [sys.executable, "-m", "sidecar.sdk", write_doubler(project)], env=address
    )
    refusing = stage.start_sidecar()
    assert refusing.child.wait(120) == 1
    assert "'avro' is not accepted" in refusing.child.output

    healthy, registry.before = registry.before, unavailable
    stage.send([A_21])
    sidecar = stage.start_sidecar(FLOW_CONTRACT_FORMATS="json,avro", **address)
    sidecar.wait_for_stall(error="answered 503: starting up")
    assert stage.read() == []
    registry.before = healthy
    stage.wait_until_committed()
    assert [each.value for each in stage.read()] == [b"\0\0\0\0\2" + b"\x02a\x54\x08none"]
    assert "FLOW_REGISTRY_URL" not in sidecar.child.output


def test_tail_and_inspect_decode_what_they_can(kafka, registry, project):
    day = {"name": "day", "type": {"type": "int", "logicalType": "date"}}
    registry.add(
        "other", record(day, {"name": "raw", "type": "bytes"}, {"name": "s", "type": "string"})
    )
    registry.add("json", {}, "JSON")
    unknown = b"\0\0\0\0\x09?"
    values = [
        A_21,
        b"\0\0\0\0\2\x02\x02\xff\x04\xc2\x9b",
        b"\0\0\0\0\3[1]",
        unknown,
        unknown,
        b"{}",
        None,
    ]
    topic, copy = kafka.create_topic(), kafka.create_topic()
    kafka.produce(topic, values)
    brokers = "--kafka", kafka.bootstrap_servers
    where = *brokers, "--registry", registry.url

    shown = flow("tail", topic, "--no-follow", *where)
    assert [line.split("  ")[-1] for line in shown.stdout.splitlines()][:3] == [
        '(schema 1) {"id": "a", "total": 21}',
        '(schema 2) {"day": "1970-01-02", "raw": "/w==", "s": "\\u009b"}',
        "(schema 3) [1]",
    ]
    assert shown.stderr.count("not decoded: cannot fetch schema 9") == 1
    assert len(registry.requests) == 3

    printed = flow("tail", topic, "--no-follow", "--json", *where).stdout
    assert json.loads(printed.splitlines()[0])["decoded"] == {"id": "a", "total": 21}
    file = project.write("records.jsonl", printed)
    assert flow("send", copy, file, "--format", "records", *brokers).exit_code == 0
    assert [each.value for each in kafka.read(copy)] == values

    inspect = "inspect", "--topic", topic, "--partition", 0, "--offsets", "0-2", *where
    assert '(schema 1) {"id": "a", "total": 21}' in flow(*inspect).stdout
    registry.before = unavailable
    raw = flow(*inspect)
    assert raw.exit_code == 0 and "\\x02a*" in raw.stdout
    assert raw.stderr.count("starting up") == 1


def test_contract_test_holds_values_to_the_declared_format(kafka, registry, project):
    topic = kafka.create_topic()
    kafka.produce(topic, [A_21, b'{"id": "a", "total": 21}', b"\x02a\x2a\x00", b"\0\0\0\0\x09?"])

    def check(schema, file, *more):
        draft = project.draft(schema=schema, url=file)
        where = "--topic", topic, "--kafka", kafka.bootstrap_servers
        return flow("contract", "test", draft, *where, *more)

    informed = check(ORDER_WITH_NOTE, "orders.avsc", "--registry", registry.url)
    assert informed.exit_code == 1 and "4 records, 3 bad" in informed.stdout
    for reason in (
        "offset 1: the value looks like JSON, not Avro",
        "offset 2: the value is not in the registry's wire format",
        "offset 3: the value names schema 9, which the registry does not have",
    ):
        assert reason in informed.stdout
    assert "give --registry to read it by schema 1" in check(ORDER_WITH_NOTE, "orders.avsc").stdout
    assert "offset 0: the value is not JSON" in check(ORDERS, "orders.json").stdout

    registry.before = unavailable
    down = check(ORDER, "orders.avsc", "--registry", registry.url)
    assert (down.exit_code, down.stdout) == (1, "") and "starting up" in down.stderr
