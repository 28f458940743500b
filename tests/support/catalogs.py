"""Pipelines and contracts on disk: a shop, a depot, a large company, and hostile text."""

import json
import random

from sidecar.catalog import load_catalog
from sidecar.contracts import load_contract
from sidecar.descriptor import Descriptor, to_json
from sidecar.descriptor.port_schemas import PortSchema, schemas_text
from tests.support.blueprints import port
from tests.support.contracts import Project, flow, inline, sla

# Would break out of HTML, an attribute, a script, a template, Markdown, Mermaid and a terminal.
HOSTILE = (
    '"\'><img src=pwned.png onerror="window.pwned=1"></title></text></svg></script>'
    "<script>window.pwned=1</script>{{7*7}} [x](javascript:1) `a` %%{init}%% "
    "$$x$$ fa:fa-x direction TB\n../../x\x1b[2J\u202e"
)
_FORMATS = ("json", "avro", "protobuf", "bytes")


class Company(Project):
    def __init__(self, folder):
        super().__init__(folder)
        self.blueprints, self.confs = [], []

    def pipeline(self, name, streamlets, extra="", about=None):
        """`streamlets` is `{name: (reads, writes)}`, each a dict of Kafka topics to schema names.

        A schema name may start with a format, as in `avro:a.v1`. A topic that the pipeline does
        not write is unmanaged. A topic's id is its name with `-` for `.`.
        """
        lines, topics = [], {}
        for streamlet, sides in streamlets.items():
            ports = {"consumers": [], "producers": []}
            for (role, made), side, stem in zip(ports.items(), sides, ("in", "out"), strict=True):
                for topic, schema in side.items():
                    format = next((f for f in _FORMATS if schema.startswith(f"{f}:")), "json")
                    name_of_port = f"{stem}{len(made) or ''}"
                    made.append(port(name_of_port, schema.removeprefix(f"{format}:"), format))
                    users = topics.setdefault(topic, {"consumers": [], "producers": []})
                    users[role].append(f"{streamlet}.{made[-1].name}")
                    lines += [f"formats = [{', '.join(_FORMATS)}]"] * (format != "json")
            description = (about or {}).get(streamlet, "")
            descriptor = Descriptor(f"{name}-{streamlet}", description, *map(tuple, ports.values()))
            self.write(f"descriptors/{descriptor.name}.json", to_json(descriptor))
            lines.append(f"streamlets.{streamlet} = {descriptor.name}")
        for topic, users in topics.items():
            body = {"topic": {"name": topic}, "cluster": "default", **users}
            body["managed"] = bool(users["producers"])
            lines.append(f"topics.{topic.replace('.', '-')} = {json.dumps(body)}")
        text = "\n".join(["blueprint {", f'name = "{name}"', *lines, extra, "}"])
        self.blueprints.append(self.write(f"{name}/blueprint.conf", text))

    def contract(self, name, owner, fields, version="1.0.0", about="", **options):
        """`fields` is `{name: (JSON type, description)}`, of which the first is required."""
        properties = {
            key: {"type": kind, "description": text} for key, (kind, text) in fields.items()
        }
        schema = {"type": "object", "properties": properties, "required": list(fields)[:1]}
        team = {"members": [{"username": owner, "role": "owner"}]}
        described = {"team": team, "description": {"purpose": about}}
        self.publish(version, options.pop("schema", schema), name=name, **described | options)

    def port_schema(self, descriptor, port, format, schema_name, schema):
        """As `flow descriptor` saves it."""
        text = schemas_text({port: PortSchema(format, schema_name, schema)})
        self.write(f"descriptors/{descriptor}.schemas", text)

    def load(self, **options):
        contracts = self.store.folder if self.store.exists() else None
        options["confs"] = [(None, file) for file in self.confs]
        return load_catalog(self.blueprints, self.folder / "descriptors", contracts, **options)

    def catalog(self, *arguments):
        """Runs `flow catalog` on everything here."""
        files = [*self.blueprints, "--descriptors", self.folder / "descriptors"]
        store = ["--contracts", self.store.folder] if self.store.exists() else []
        return flow("catalog", *arguments, *files, *store, *(f"--conf={c}" for c in self.confs))


def shop(folder):
    """Three pipelines, with a gate, an Avro port, a deprecation and a loop."""
    company = Company(folder)
    orders, invoices = {"checkout.orders": "orders.v1"}, {"billing.invoices": "invoices.v1"}
    payments = {"billing.payments": "avro:payments.v1"}
    company.gate()
    company.confs.append(company.write("gate.conf", "flow.streamlets.gate.config.contract = store"))
    company.pipeline(
        "checkout",
        {"pricer": ({"web.carts": "carts.v1"}, {"checkout.priced": "orders.v1"})},
        """
        streamlets.gate = gate
        topics.checkout-priced.consumers = [gate.in]
        topics.orders { producers = [gate.out], partitions = 6, topic.retention.ms = 7 days }
        topics.rejected.producers = [gate.rejected]
        """,
        {"pricer": "Turns a finished cart into a priced order."},
    )
    retries = {"billing.retries": "invoices.v1"}
    company.pipeline(
        "billing",
        {"invoicer": (orders, invoices), "collector": (invoices | retries, payments | retries)},
    )
    company.pipeline(
        "analytics",
        {
            "revenue": (orders | payments, {"analytics.revenue": "revenue.v1"}),
            "dashboard": ({"analytics.revenue": "revenue.v1"}, {}),
        },
    )
    fields = {"id": ("string", "The order's number."), "total": ("number", "With tax, in euros.")}
    promises = {
        "about": "Every order that a customer has confirmed.",
        "properties": [{"name": "id", "required": True, "unique": True}],
        "slaProperties": sla(retention="7 d", latency="30 s"),
    }
    company.contract("orders", "checkout-team", fields, **promises)
    fields["coupon"] = ("string", "The discount code, if one was used.")
    company.contract("orders", "checkout-team", fields, "1.1.0", **promises)
    about = "One invoice for each order."
    company.contract("invoices", "finance", {"number": ("integer", "")}, about=about)
    company.contract("invoices", "finance", {"number": ("string", "")}, "2.0.0", about=about)
    company.store.deprecate(
        "invoices.v1", reason="numbers now have letters", successor="invoices.v2"
    )
    avro = {"type": "record", "name": "Payment", "fields": [{"name": "cents", "type": "long"}]}
    company.contract("payments", "finance", {}, about="Money received.", schema=avro, url="p.avsc")
    company.port_schema("billing-collector", "out", "avro", "payments.v1", avro)
    team = {"name": "Numbers Guild", "members": [{"username": "insights", "role": "owner"}]}
    fields = {"day": ("string", "")}
    company.contract("revenue", "", fields, about="Revenue for each day.", team=team)
    return company


# They differ only in the middle.
LONG = [f"depot.parcels.scanned.{zone}.by.the.sorting.machine.of.hall.one" for zone in ("eu", "us")]
_PROTO = """syntax = "proto3";
import "parts/place.proto";
message Route { Place to = 1; }
service Routes {
  // Finds the shortest way.
  rpc Plan(Place) returns (Route);
}"""


def depot(folder):
    """Each kind of schema and port, all that ODCS can add, long names, and topics of one name."""
    company = Company(folder)
    scans = dict(zip(LONG, ("avro:parcels.v1", "bytes:labels.v1"), strict=True))
    routes, weights = {"routes": "protobuf:routes.v1"}, {"weights": "weights.v1"}
    sorter = "sorter-of-the-parcels-that-come-in-late"
    company.pipeline("depot", {sorter: ({"gate": "gate.v1"}, scans | routes | weights)})
    company.pipeline(sorter, {"s": (scans, {})})
    company.pipeline("far", {"s": ({}, weights)}, "topics.weights.cluster = eu")
    owners = [{"username": name, "role": "owner"} for name in ("day-shift", "night-shift")]
    size = {"name": "size", "logicalType": "string", "enum": [{"value": "S"}, {"value": "L"}]}
    parcels = inline(
        size | {"description": "As the scanner sees it."},
        {"name": "scanned", "logicalType": "timestamp"},
        name="parcels",
        team={"name": "Sorting", "members": owners},
        servers=[{"server": "a", "type": "kafka", "host": "inner.example"}],
        slaProperties=[
            *sla(availability=99.9, retention="P30D", frequency="P1DT12H", freshness="1 h"),
            {"property": "latency", "value": 4, "unit": "h", "element": "scanned"},
        ],
    )
    for document in (parcels, inline({"name": "zpl", "logicalType": "string"}, name="labels")):
        company.store.publish(load_contract(company.write("inline.odcs.yaml", document)))
    company.write("parts/place.proto", 'syntax = "proto3"; message Place { string zip = 1; }')
    company.contract("routes", "drivers", {}, schema=_PROTO, url="routes.proto")
    rules = [
        {"metric": "nullValues", "mustBeLessThan": 5, "unit": "percent"},
        {"metric": "duplicateValues", "mustBe": 0, "severity": "warning"},
    ]
    grams = {"name": "grams", "description": "Without the pallet.", "quality": rules}
    limited = {"grams": {"type": "integer", "maximum": 31500}, "scale": {"pattern": "^S[0-9]+$"}}
    for version, more in (("1.0.0", {}), ("1.1.0", {LONG[0].replace(".", "_"): {}})):
        schema = {"type": "object", "properties": limited | more}
        company.contract("weights", "scales", {}, version, schema=schema, properties=[grams])
    return company


def hostile(folder):
    """`HOSTILE` wherever free text is allowed, and a schema that an export must convert."""
    company = Company(folder)
    topics = {"__a_": HOSTILE, "A": "Orders.v1", "a": "orders.v1"}
    company.pipeline("end", {"graph": ({"b": "../../x"}, topics)}, about={"graph": HOSTILE})
    group = f'topics.a.consumer-config."group.id" = {json.dumps(HOSTILE[:60])}'
    company.pipeline("style", {"click": ({"__a_": "javascript:1", "a": "orders.v1"}, {})}, group)
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"a/b c": {"type": "string"}},
        "properties": {
            HOSTILE: {"$ref": "#/$defs/a~1b%20c", "description": HOSTILE, "maxLength": 3},
            "child": {"$ref": "#"},
            "pair": {"prefixItems": [{"type": "integer"}], "items": False},
            "link": {"type": "object", "examples": [{"$ref": "missing.json"}]},
        },
        "dependentRequired": {"pair": ["link"]},
    }
    promise = [{"property": HOSTILE, "value": HOSTILE, "description": HOSTILE}]
    company.contract("orders", HOSTILE, {}, about=HOSTILE, schema=schema, slaProperties=promise)
    company.store.deprecate("orders.v1", reason=HOSTILE)
    return company


_AREAS = "web orders payments stock shipping fraud loyalty pricing support reports"
_VERBS = "parse clean enrich join score route dedupe window rank audit"


def large(folder, pipelines=10, each=20):
    """Seeded. Most streamlets read a recent topic of their own pipeline, and some another's."""
    company, chance, published = Company(folder), random.Random(7), []
    verbs = _VERBS.split()
    for area in _AREAS.split()[:pipelines]:
        streamlets, own = {}, []
        for number in range(each):
            name = f"{verbs[number % len(verbs)]}-{number // len(verbs) + 1}"
            reads = [chance.choice(own[-4:] or published or [("edge.events", "events.v1")])]
            if chance.random() < 0.2 and own:
                reads.append(chance.choice(published if published and number % 2 else own[-8:]))
            writes = [(f"{area}.{name}", f"{area}-{name}.v1")] * (not own or chance.random() < 0.8)
            streamlets[name] = (dict(reads), dict(writes))
            own += writes
        company.pipeline(area, streamlets)
        published += own[-2:]
        for _, schema in own[-2:]:
            about = f"What the {area} pipeline offers to other teams."
            company.contract(schema[:-3], f"{area}-team", {"id": ("string", "")}, about=about)
    return company
