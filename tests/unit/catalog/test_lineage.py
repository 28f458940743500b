"""How pipelines join, and what `impact` finds."""

import json

import pytest

from sidecar.catalog import CatalogError

ORDERS = {"orders": "orders.v1"}


def two_pipelines(company, writer="", reader="", reads="orders.v1"):
    company.pipeline("shop", {"writer": ({}, ORDERS)}, f"topics.orders {{ {writer} }}")
    company.pipeline("bank", {"reader": ({"orders": reads}, {})}, f"topics.orders {{ {reader} }}")


def reached(company, *arguments):
    result = company.catalog("impact", *arguments, "--json")
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)["streamlets"]
    return {f"{each['pipeline']}.{each['name']}": each["distance"] for each in found}


@pytest.mark.parametrize(
    ("writer", "reader", "clusters", "joined"),
    [
        ("", "", {}, True),
        ("cluster = eu", "cluster = us", {}, False),
        ("cluster = eu", "cluster = us", {"eu": "a:1", "us": "b:1,a:1"}, True),
        ('bootstrap.servers = "a:1,b:1"', 'bootstrap.servers = "c:1, B:1"', {}, True),
        ('bootstrap.servers = "a:1"', 'bootstrap.servers = "a:2"', {}, False),
        ("", 'bootstrap.servers = "a:1"', {}, False),
        ("", 'bootstrap.servers = "a:1"', {"default": "a:1"}, True),
    ],
)
def test_a_topic_joins_pipelines_only_on_one_cluster(company, writer, reader, clusters, joined):
    two_pipelines(company, writer, reader)
    catalog = company.load(clusters=clusters)
    assert [(a.name, b.name) for a, b in catalog.joins()] == [("shop", "bank")] * joined
    assert ["not joined" in concern.text for concern in catalog.concerns] == [True] * (not joined)


def test_pipelines_that_disagree_are_joined_and_told(company):
    two_pipelines(company, reads="avro:orders.v2")
    result = company.catalog("impact", "orders.v1")
    assert "bank.reader" in result.stdout
    assert result.stderr == (
        "warning: pipelines disagree about the topic orders: "
        "shop writes orders.v1 as json; bank reads orders.v2 as avro\n"
    )


def test_a_conf_goes_to_the_pipeline_it_names_or_to_those_it_fits(company):
    two_pipelines(company)
    company.write("eu.conf", "flow.topics.orders.cluster = eu")
    company.write(
        "own.conf", "flow.topics.orders.cluster = eu, flow.streamlets.reader.replicas = 2"
    )
    for conf, joined in (("eu.conf", True), ("bank=eu.conf", False), ("own.conf", False)):
        assert bool(reached(company, "shop.writer", "--conf", conf)) == joined


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["order"], "is named order; did you mean orders?"),
        (["orders", "--conf", "bnak=typo.conf"], "no pipeline has that name; did you mean bank?"),
        (["orders", "--conf", "typo.conf"], "typo.conf fits none of the blueprints"),
        (["orders", "--conf", "absent.conf"], "absent.conf"),
        (["orders", "--cluster", "defualt=a:1"], "did you mean default?"),
        (["orders", "--cluster", "a:1"], "NAME=HOST:PORT"),
        (["orders", "--contracts", "shop"], "shop is not a contract store"),
        (["orders", "absent.conf"], "absent.conf"),
        (["orders", "descriptors"], "there is no blueprint.conf in or below descriptors"),
    ],
)
def test_bad_input_is_refused_with_its_cause(company, arguments, message):
    two_pipelines(company)
    company.write("typo.conf", "flow.streamlets.raeder.replicas = 2")
    result = company.catalog("impact", *arguments)
    assert result.exit_code and message in result.stderr and not result.stdout


def test_a_file_may_be_named_twice_but_a_pipeline_may_not(company):
    two_pipelines(company)
    company.blueprints.append(company.folder / "bank" / ".." / "shop")
    assert len(company.load().pipelines) == 2
    company.blueprints.append(company.write("copy.conf", company.blueprints[0].read_text()))
    with pytest.raises(CatalogError, match="is the pipeline shop too"):
        company.load()


def test_a_pipeline_that_runs_an_avro_descriptor_must_still_opt_in(company):
    two_pipelines(company, reader="", reads="avro:orders.v1")
    bank = company.blueprints[1]
    bank.write_text(bank.read_text().replace("[json, avro, protobuf, bytes]", "[json]"))
    with pytest.raises(CatalogError, match="opt in"):
        company.load()


def test_an_edited_contract_is_refused(company):
    two_pipelines(company)
    company.publish().contract.schema_path.write_text("{}")
    with pytest.raises(CatalogError, match=r"orders\.json"):
        company.load()


def test_every_port_is_a_product_of_one_kind(shop):
    assert {p.name: (p.owner, p.enforcement) for p in shop.load().products} == {
        "carts.v1": (None, "discovery"),
        "invoices.v1": ("finance", "discovery"),
        "invoices.v2": ("finance", "discovery"),
        "orders.v1": ("checkout-team", "runtime"),
        "payments.v1": ("finance", "runtime"),
        "revenue.v1": ("insights", "discovery"),
    }


def test_impact_lists_streamlets_topics_and_owners(shop):
    assert shop.catalog("impact", "invoices").stdout.splitlines() == [
        "downstream of dataset invoices.v1, dataset invoices.v2",
        "starting from:",
        "  billing.invoices",
        "  billing.retries",
        "streamlets:",
        "  billing.collector    direct",
        "  analytics.revenue    2 steps",
        "  analytics.dashboard  3 steps",
        "topics:",
        "  billing.payments   direct   payments.v1",
        "  analytics.revenue  2 steps  revenue.v1",
        "owners:",
        "  finance        payments.v1",
        "  insights       revenue.v1",
        "  Numbers Guild  revenue.v1",
    ]


def test_impact_says_whose_owner_it_does_not_know(depot):
    *_, heading, row = depot.catalog("impact", "parcels").stdout.splitlines()
    assert heading == "no known owner:" and row.startswith("  pipeline  sorter-of")
    found = json.loads(depot.catalog("impact", "routes", "--upstream", "--json").stdout)
    assert found["unowned"] == [{"kind": "topic", "name": "gate"}]
    found = json.loads(depot.catalog("impact", "gate", "--json").stdout)
    assert {"day-shift", "night-shift", "Sorting"} < {each["owner"] for each in found["owners"]}


def test_a_topic_can_be_named_with_its_cluster(depot):
    assert reached(depot, "weights on eu", "--upstream") == {"far.s": 1}


def test_upstream_crosses_pipelines_and_loops(shop):
    assert reached(shop, "payments@1.0.0", "--upstream") == {
        "billing.collector": 1,
        "billing.invoicer": 2,
        "checkout.gate": 3,
        "checkout.pricer": 4,
    }


def test_a_topic_wins_over_a_streamlet_of_its_name(shop):
    assert reached(shop, "analytics.revenue", "--upstream")["analytics.revenue"] == 1
    assert "analytics.revenue" not in reached(shop, "streamlet:analytics.revenue", "--upstream")


def test_a_loop_between_pipelines_ends(company):
    company.pipeline("ping", {"s": ({"b": "b.v1"}, {"a": "a.v1"})})
    company.pipeline("pong", {"s": ({"a": "a.v1"}, {"b": "b.v1"})})
    assert reached(company, "a") == {"pong.s": 1, "ping.s": 2}


def test_users_text_cannot_steer_the_terminal(hostile):
    output = hostile.catalog("impact", "end.graph").output
    assert "pwned" in output and "\x1b" not in output and "\u202e" not in output
