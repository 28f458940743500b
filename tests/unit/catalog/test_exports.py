"""What the exports say. Their own projects' validators are in tests/interop/catalog."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import jsonschema
import pytest

from sidecar.catalog import CatalogError
from sidecar.catalog.exports.posting import post_events
from tests.support.catalogs import HOSTILE


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received.append((self.path, self.headers["Authorization"], event))
        status = self.server.statuses.pop(0) if self.server.statuses else 201
        if status is None:
            self.rfile.read()
            return
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(f"\x1b[2Jyou sent {self.headers['Authorization']}".encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """Answers with its `statuses` in turn, and then 201. For None it says nothing."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OPENLINEAGE_API_KEY", "s3cret\n")
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received, server.statuses = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/api/v1/lineage"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def export(company, format, *options):
    result = company.catalog("export", "--format", format, *options)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_job_events_name_datasets_by_broker_and_topic(shop):
    text = export(shop, "openlineage", "--cluster", "default=kafka:9092")
    events = {event["job"]["name"]: event for event in map(json.loads, text.splitlines())}
    assert len(events) == 6 and not any("run" in event for event in events.values())
    (read,), (written,) = (events["billing.invoicer"][side] for side in ("inputs", "outputs"))
    assert (read["namespace"], read["name"]) == ("kafka://kafka:9092", "checkout.orders")
    assert [f["name"] for f in read["facets"]["schema"]["fields"]] == ["id", "total", "coupon"]
    assert written["facets"]["ownership"]["owners"] == [{"name": "finance"}]


def test_run_events_are_complete_and_can_be_reproduced(shop, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    text = export(shop, "openlineage", "--events", "run")
    assert text == export(shop, "openlineage", "--events", "run")
    events = list(map(json.loads, text.splitlines()))
    assert {(e["eventType"], e["eventTime"][:10]) for e in events} == {("COMPLETE", "1970-01-02")}
    assert len({event["run"]["runId"] for event in events}) == 6


def test_events_are_posted_with_the_token_and_can_be_kept(shop, server, tmp_path):
    file = tmp_path / "new" / "events.ndjson"
    assert export(shop, "openlineage", "--url", server.url, "-o", file).endswith(
        "posted 6 events\n"
    )
    events = map(json.loads, file.read_text().splitlines())
    assert server.received == [("/api/v1/lineage", "Bearer s3cret", event) for event in events]


@pytest.mark.parametrize(
    ("status", "hint"),
    [
        (401, "check the token in OPENLINEAGE_API_KEY"),
        (400, "try --events run"),
        (404, "must include the endpoint's path"),
        (307, "redirects are not followed"),
        (500, "you sent Bearer ***"),
    ],
)
def test_a_refusal_is_explained_without_secrets(shop, server, status, hint):
    server.statuses += [200, status]
    result = shop.catalog("export", "-f", "openlineage", "--url", f"{server.url}?key=s3cret")
    assert result.exit_code == 1 and len(server.received) == 2
    assert f"HTTP {status}" in result.stderr and hint in result.stderr
    assert "1 of 6 events were posted" in result.stderr
    assert "s3cret" not in result.stderr and "\x1b" not in result.stderr


def test_failures_before_an_answer_name_their_cause(server):
    def refusal(url, token="", timeout=30):
        with pytest.raises(CatalogError) as caught:
            post_events([{}], url, token, timeout)
        return str(caught.value)

    assert "takes a whole URL" in refusal(server.url.removeprefix("http://"))
    assert "cannot hold a password" in refusal(server.url.replace("//", "//me:pw@"))
    assert "a character that no token has" in refusal(server.url, "a\r\nb")
    assert server.received == []
    server.statuses.append(None)
    assert "no answer within 0.1 s" in refusal(server.url, timeout=0.1)
    with HTTPServer(("127.0.0.1", 0), Receiver, bind_and_activate=False) as deaf:
        deaf.server_bind()
        assert "Connection refused" in refusal(f"http://127.0.0.1:{deaf.server_port}/")


def test_an_option_of_another_format_is_refused(shop, server):
    result = shop.catalog("export", "--format", "mermaid", "--url", server.url)
    assert result.exit_code == 2 and "--format openlineage" in result.stderr


def test_asyncapi_has_an_operation_for_each_port(shop):
    document = json.loads(export(shop, "asyncapi"))
    operation = document["operations"]["billing.invoicer.in"]
    assert operation["action"] == "receive"
    assert operation["channel"] == {"$ref": "#/channels/checkout.orders"}
    assert document["operations"]["checkout.gate.out"]["action"] == "send"
    assert document["channels"]["checkout.orders"]["bindings"]["kafka"]["partitions"] == 6
    messages = document["components"]["messages"]
    assert messages["payments.v1"]["payload"]["schema"]["name"] == "Payment"
    assert messages["invoices.v1"]["deprecated"] and "payload" not in messages["carts.v1"]


def test_exports_have_every_owner_limit_call_and_format(depot):
    owners = ["day-shift", "night-shift", "Sorting"]
    grams = {"name": "grams", "type": "integer"}
    grams["description"] = "Without the pallet. (maximum 31500)"
    event = json.loads(export(depot, "openlineage").splitlines()[0])
    parcels, _, _, weights = (dataset["facets"] for dataset in event["outputs"])
    assert parcels["ownership"]["owners"] == [{"name": name} for name in owners]
    assert [field["name"] for field in parcels["schema"]["fields"]] == ["size", "scanned"]
    assert weights["schema"]["fields"][0] == grams

    components = json.loads(export(depot, "asyncapi"))["components"]
    messages = components["messages"]
    assert messages["parcels.v1"]["x-owners"] == owners
    assert components["schemas"]["parcels.v1"]["properties"]["size"]["enum"] == ["S", "L", None]
    assert messages["weights.v1"]["x-fields"][0] == grams
    assert [call["name"] for call in messages["routes.v1"]["x-calls"]] == ["Routes.Plan"]
    assert [messages[f"{name}.v1"]["contentType"] for name in ("routes", "labels", "weights")] == [
        f"application/{kind}" for kind in ("x-protobuf", "octet-stream", "json")
    ]
    assert {message["x-enforcement"] for message in messages.values()} == {"discovery"}


def test_a_payload_means_the_same_in_draft_7(hostile):
    text = export(hostile, "asyncapi")
    assert "missing.json" not in text
    document = json.loads(text)
    message = document["components"]["messages"]["orders.v1"]
    assert not re.search(r"(?<!\\)[<\[`]", message["description"])
    validator = jsonschema.Draft7Validator({**document, "allOf": [message["payload"]]})
    assert validator.is_valid({HOSTILE: "abc", "child": {"pair": [1], "link": {}}})
    for bad in (
        {HOSTILE: 1},
        {HOSTILE: "abcd"},
        {"child": {"pair": [1]}},
        {"pair": ["a"], "link": {}},
        {"pair": [1, 2], "link": {}},
    ):
        assert not validator.is_valid(bad)


def test_mermaid_draws_pipelines_and_quotes_nothing_raw(shop, hostile):
    assert export(shop, "mermaid", "--overview").splitlines()[1:] == [
        '  p0["analytics"]',
        '  p1["billing"]',
        '  p2["checkout"]',
        '  p1 -->|"billing.payments"| p0',
        '  p2 -->|"checkout.orders"| p0',
        '  p2 -->|"checkout.orders"| p1',
    ]
    assert export(shop, "mermaid").count(" --> ") == 15
    chart = export(hostile, "mermaid")
    assert "pwned" in chart and not re.search("<img|%%|`|direction TB|\x1b", chart)
