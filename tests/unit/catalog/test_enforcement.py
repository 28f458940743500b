"""A contract is a runtime one only if something holds records to it."""

import pytest

from sidecar.contracts.schemas.protobuf import record_of
from sidecar.registry import protobuf, protoc
from tests.support.contracts import ORDERS

CENTS, NOTE = {"name": "cents", "type": "long"}, {"name": "note", "type": "string"}


def record(*fields):
    return {"type": "record", "name": "Payment", "fields": list(fields)}


def verdict(company):
    catalog = company.load()
    [product] = (each for each in catalog.products if each.name == "orders.v1")
    return product.enforcement, [concern.text for concern in catalog.concerns]


@pytest.mark.parametrize(
    ("port", "schema", "expected", "warning"),
    [
        ("out", record(CENTS), "runtime", None),
        ("out", record(CENTS, NOTE), "runtime", None),
        ("out", record(NOTE), "discovery", "in shop, readers of orders@1.0.0 cannot read s.out"),
        ("in", record(CENTS), "runtime", None),
        ("in", None, "discovery", None),
        ("in", record(), "discovery", None),
        ("in", record(NOTE), "discovery", "in shop, s.in cannot read orders@1.0.0"),
    ],
)
def test_an_avro_port_counts_if_its_schema_is_saved_and_fits(
    company, port, schema, expected, warning
):
    sides = {"in": {}, "out": {}} | {port: {"orders": "avro:orders.v1"}}
    company.pipeline("shop", {"s": tuple(sides.values())})
    company.port_schema("shop-s", port, "avro", "orders.v1", schema)
    assert verdict(company) == ("discovery", [])
    company.publish(schema=record(CENTS), url="p.avsc")
    enforcement, warnings = verdict(company)
    assert enforcement == expected
    assert [text.partition(": ")[0] for text in warnings] == [warning] * bool(warning)


@pytest.mark.parametrize("format", ["json", "protobuf"])
def test_other_ports_count_only_with_a_saved_schema(company, format):
    company.pipeline("shop", {"s": ({}, {"orders": f"{format}:orders.v1"})})
    if format == "json":
        schema = company.publish().contract.schema.document
    else:
        text = 'syntax = "proto3"; message Order { string id = 1; }'
        schema = company.publish(schema=text, url="o.proto").contract.schema
        schema = protobuf.to_document(record_of(schema, protoc.build_pool(schema.document)))
    assert verdict(company) == ("discovery", [])
    company.port_schema("shop-s", "out", format, "orders.v0", schema)
    assert verdict(company) == ("discovery", [])
    company.port_schema("shop-s", "out", format, "orders.v1", schema)
    assert verdict(company) == ("runtime", [])
    company.write("descriptors/shop-s.schemas", "[")
    enforcement, [warning] = verdict(company)
    assert enforcement == "discovery" and "run flow descriptor again" in warning


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"contract": "/in/the/image"}, "runtime"),
        ({"schema": "same.json"}, "runtime"),
        ({"schema": "other.json"}, "discovery"),
        ({"schema": "absent.json"}, "discovery"),
        ({"rules": "id: required"}, "discovery"),
        ({}, "discovery"),
    ],
)
def test_a_gate_counts_if_it_is_given_the_contract_or_its_schema(company, config, expected):
    company.gate()
    company.publish()
    company.write("shop/same.json", ORDERS)
    company.write("shop/other.json", {"type": "object"})
    extra = """streamlets.gate = gate, topics.raw.consumers = [gate.in]
        topics.good.producers = [gate.out]"""
    company.confs.append(
        company.write("shop/a.conf", {"flow": {"streamlets": {"gate": {"config": config}}}})
    )
    company.pipeline("shop", {"s": ({}, {"raw": "orders.v1"})}, extra)
    assert verdict(company) == (expected, [])
