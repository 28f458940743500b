"""A folder with a schema and a contract in it, and `flow` run in this process."""

import copy
import json

import yaml
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.contracts import Store, load_contract, quality_gate
from sidecar.descriptor import Contract, Descriptor, Port, fingerprint, to_json
from sidecar.sdk import describe

ORDERS = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "total": {"type": "number"},
        "currency": {"type": "string"},
        "placed": {"type": "string"},
        "customer": {"type": "object", "properties": {"email": {"type": "string"}}},
        "items": {
            "type": "array",
            "items": {"type": "object", "properties": {"sku": {"type": "string"}}},
        },
    },
    "required": ["id"],
}


def flow(*arguments):
    """Any exception but an exit is a traceback that a user would see, and fails the test."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def orders_schema(**fields):
    """`ORDERS` with these fields set to a JSON type, or removed by None."""
    schema = copy.deepcopy(ORDERS)
    for name, kind in fields.items():
        schema["properties"].pop(name, None)
        if kind:
            schema["properties"][name] = {"type": kind}
    return schema


def odcs(
    version="1.0.0",
    *,
    name="orders",
    url="orders.json",
    mode="FULL",
    properties=(),
    topic=None,
    **more,
):
    return {
        "apiVersion": "v3.1.0",
        "kind": "DataContract",
        "id": name,
        "name": name,
        "version": version,
        "status": "draft",
        "team": {"members": [{"username": "checkout", "role": "owner"}]},
        "schema": [
            {
                "name": name,
                **({"physicalName": topic} if topic else {}),
                "authoritativeDefinitions": [{"type": "implementation", "url": url}],
                "properties": list(properties),
            }
        ],
        "customProperties": [{"property": "compatibilityMode", "value": mode}],
        **more,
    }


def inline(*properties, **options):
    """A contract with no schema file. `options` are those of `odcs`."""
    return odcs(**options) | {"schema": [{"name": "orders", "properties": list(properties)}]}


def sla(**values):
    return [{"property": name, "value": value} for name, value in values.items()]


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.store = Store(folder / "contracts")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            dump = yaml.safe_dump if path.suffix == ".yaml" else json.dumps
            content = dump(content, indent=2, sort_keys=False)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def draft(self, version="1.0.0", schema=ORDERS, *, folder="", **options):
        """The path of a contract beside its schema. `options` are those of `odcs`."""
        document = odcs(version, **options)
        self.write(self.folder / folder / options.get("url", "orders.json"), schema)
        return self.write(self.folder / folder / "orders.odcs.yaml", document)

    def publish(self, *arguments, **options):
        return self.store.publish(load_contract(self.draft(*arguments, **options)))

    def streamlet(self, name, inlets=(), outlets=(), carries="orders.v1"):
        contract = Contract("json", carries, fingerprint(carries))
        sides = (tuple(Port(port, contract) for port in side) for side in (inlets, outlets))
        self.write(f"descriptors/{name}.json", to_json(Descriptor(name, "", *sides)))

    def gate(self, carries="orders.v1"):
        self.write("descriptors/gate.json", to_json(describe(quality_gate(carries, name="gate"))))

    def snapshot(self):
        """Every file and folder of the store, hidden ones too. None if there is no store."""
        root = self.store.folder
        if not root.exists():
            return None
        return {
            path.relative_to(root): path.is_file() and path.read_bytes() for path in root.rglob("*")
        }
