"""The settings of a streamlet with states, timers or tables."""

from dataclasses import replace
from pathlib import Path

from sidecar.config import describe, load_settings
from sidecar.descriptor import Port, State
from tests.unit.config.helpers import CONTRACT, DESCRIPTOR, environment, problem, settings, warning

COUNTER = replace(DESCRIPTOR, states=(State("count"),))
ENRICHER = replace(DESCRIPTOR, tables=(Port("vip-customers", CONTRACT),))
JOIN = {
    "descriptor": replace(COUNTER, inlets=(Port("in", CONTRACT), Port("more", CONTRACT))),
    "INLET_MORE_TOPIC": "payments",
}


def test_state_brings_exactly_once_a_changelog_and_a_store():
    loaded = settings(descriptor=COUNTER, KAFKA_COMPRESSION_TYPE="zstd")
    assert loaded.is_exactly_once
    assert loaded.inlets[0].group == "shop.router.in"
    changelog = loaded.store.changelog
    assert (changelog.topic, changelog.compression) == ("shop.router.changelog", "zstd")
    assert loaded.store.directory == Path("/tmp/flow/store")
    assert "shop.router.changelog" in describe(loaded)
    assert "runs exactly once" in warning(descriptor=COUNTER, GUARANTEE="at-least-once")


def test_without_a_descriptor_it_goes_by_what_was_discovered():
    variables = environment(CHANGELOG_TOPIC="counts", STORE_DIR="/data")
    assert load_settings(variables)[0].store is None
    loaded, warnings = load_settings(variables, discovered=COUNTER)
    assert (loaded.store.changelog.topic, loaded.store.directory) == ("counts", Path("/data"))
    assert (loaded.descriptor, warnings) == (None, [])


def test_a_table_needs_a_topic_and_neither_a_changelog_nor_exactly_once():
    assert problem(descriptor=ENRICHER).startswith("FLOW_TABLE_VIP_CUSTOMERS_TOPIC: is required")
    loaded = settings(descriptor=ENRICHER, TABLE_VIP_CUSTOMERS_TOPIC="vips")
    assert loaded.store.tables == {"vip-customers": "vips"}
    assert loaded.store.changelog is None and not loaded.is_exactly_once


def test_what_has_no_effect_is_warned_of():
    assert "has no state or timer" in warning(descriptor=DESCRIPTOR, CHANGELOG_TOPIC="counts")
    assert "has no table vips" in warning(descriptor=COUNTER, TABLE_VIPS_TOPIC="vips")


def test_inlets_share_the_group_that_any_names_or_else_the_first_ones():
    assert {each.group for each in settings(**JOIN).inlets} == {"shop.router.in"}
    assert {each.group for each in settings(**JOIN, INLET_MORE_GROUP="old").inlets} == {"old"}
    assert "share one group" in problem(**JOIN, INLET_IN_GROUP="one", INLET_MORE_GROUP="another")


def test_a_changelog_needs_a_topic_of_its_own_on_the_ports_cluster():
    assert "needs one of its own" in problem(descriptor=COUNTER, CHANGELOG_TOPIC="valid")
    assert problem(descriptor=COUNTER, OUTLET_OUT_BOOTSTRAP_SERVERS="other:9092").startswith(
        "the streamlet has state: exactly once needs all ports on one cluster"
    )
