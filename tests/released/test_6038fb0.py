"""Files that users stored with release 6038fb0 must open in every later one.

That release wrote the files in `6038fb0/`, apart from the two `.conf` files, which it verified.
`laxer-contracts` has what it published and a later release would refuse as new.
Never edit or regenerate them: a failure here is a fault in the code that reads them.
"""

from datetime import UTC, datetime
from pathlib import Path

from sidecar.blueprint import PortPath, load_pipeline
from sidecar.contracts import Mode, Status, Store
from sidecar.descriptor import Contract, Descriptor, Parameter, ParameterType, Port, read_descriptor
from sidecar.sdk.saved import read_batches

FILES = Path(__file__).with_name("6038fb0")


def test_the_descriptor():
    orders = Contract("json", "orders.v1", "LEQ9msQEIzo76SrEl9zrf1EYu22WYcy2SMorBD9Nn/c=")
    invoices = Contract("json", "invoices.v1", "UChHL+day+l2oqRQR/BA7dF+rkeDV7gOoy1EDFbP2Po=")
    assert read_descriptor(FILES / "descriptors" / "billing.json") == Descriptor(
        name="billing",
        description="Bills each order.",
        inlets=(Port("in", orders),),
        outlets=(Port("out", invoices),),
        parameters=(
            Parameter("cache", ParameterType.MEMORY_SIZE, "1 MiB"),
            Parameter("currency", ParameterType.STRING, "", "Such as €."),
            Parameter("grace", ParameterType.DURATION, "5m"),
            Parameter("round-up", ParameterType.BOOLEAN, "true"),
            Parameter("shipping-cents", ParameterType.INTEGER, "500"),
            Parameter("tax", ParameterType.DOUBLE, "0.2"),
        ),
        protocol_version="1.0",
        sdk_name="streamlet-sidecar-python",
        sdk_version="0.1.0",
    )


def test_the_blueprint_and_its_overrides():
    pipeline = load_pipeline(FILES / "blueprint.conf", confs=[FILES / "overrides.conf"])
    [billing], [orders, invoices] = pipeline.streamlets.values(), pipeline.topics.values()

    assert (billing.topics, billing.replicas) == ({"in": "orders", "out": "invoices"}, 2)
    assert billing.parameters == {"currency": "EUR"}
    assert billing.sidecar_settings == {"FLOW_BATCH_TIMEOUT": "30s"}
    assert pipeline.group(PortPath("billing", "in")) == "shop.billing.in"

    assert (orders.name, orders.managed, orders.cluster) == ("checkout.orders", False, "checkout")
    assert orders.consumer_config == {"auto.offset.reset": "latest"}
    assert orders.batch == {"max-records": "50"}

    assert (invoices.name, invoices.partitions, invoices.replicas) == ("shop.invoices", 12, 3)
    assert invoices.bootstrap_servers == "kafka:9092"
    assert invoices.settings == {"retention.ms": "604800000"}
    assert invoices.connection_config == {"request.timeout.ms": "20000"}
    assert invoices.producer_config == {"compression.type": "zstd"}


def test_the_contract_store():
    store = Store(FILES / "contracts")
    assert store.datasets() == ["orders"]
    old, new = store.history("orders")

    assert (str(old), old.status) == ("orders@1.0.0", Status.DEPRECATED)
    assert str(old.deprecation) == "it has no coupon; use orders@1.1.0"
    assert (str(new), new.status) == ("orders@1.1.0", Status.ACTIVE)
    assert store.get("orders.v1") == new
    assert new.digest == "sha256:c9f3b9f44c850689d1c62d63faa0baf674a4ff8dac63353a334cacb04986ff99"
    assert new.published_at == datetime(2026, 12, 27, 13, 1, 6, tzinfo=UTC)
    for contract, fields in ((old, {"id", "total"}), (new, {"id", "coupon", "total"})):
        assert (contract.owner, contract.mode) == ("checkout", Mode.FULL)
        assert (contract.topic, contract.writers) == ("shop.orders", ("shop.gate.out",))
        assert list(map(str, contract.expectations)) == ["id: unique", "total: range 0..10000"]
        assert [(each.name, each.amount) for each in contract.commitments] == [
            ("retention", 7 * 24 * 3600)
        ]
        assert {field.path for field in contract.schema.fields} == fields


def test_the_saved_records():
    records = [
        (batch.inlet, batch.partition, *row[:4], list(row.headers))
        for batch in read_batches(FILES / "records.jsonl")
        for row in batch.columns.rows()
    ]
    headers = [("trace", b"t1"), ("trace", b"\x00\x01"), ("none", None)]
    assert records == [
        ("in", 0, 7, 1700000000000, b"a1", '{"id": "é"}'.encode(), headers),
        ("in", 0, 9, 1700000000001, b"", None, []),
        ("in", 2, 0, -1, None, b"\xff\x00", []),
    ]
