"""A blueprint whose streamlets have states, timers and tables."""

from dataclasses import replace

import pytest

from sidecar.blueprint import PortPath, sidecar_environment
from sidecar.config import load_settings
from tests.support.blueprints import SINK, TOTALS, port, stateful

LOOKUP = replace(TOTALS, states=(), timers=())
THEIRS = "managed = false, cluster = default"
# A second one, which shares the table's topic.
TWIN = """
streamlets.twin = totals
topics { a.consumers = [twin.orders], b.consumers = [twin.refunds], c.producers = [twin.out] }
topics.customers.consumers = [totals.customers, twin.customers]
"""


def own(text):
    return f"flow.streamlets.totals {{ {text} }}"


def settings_of(pipeline):
    variables = sidecar_environment(pipeline, "totals", brokers="kafka:1")
    return load_settings(variables, descriptor=pipeline.streamlets["totals"].descriptor)


def test_the_sidecar_gets_its_table_and_changelog_and_one_count_goes_for_all(tmp_path):
    pipeline = stateful(tmp_path).load()
    settings, warnings = settings_of(pipeline)
    assert (settings.store.tables, warnings) == ({"customers": "shop.customers"}, [])
    assert settings.store.changelog.topic == "shop.totals.changelog"
    assert [outlet.name for outlet in settings.outlets] == ["out"]
    compact = {"cleanup.policy": "compact"}
    assert {t.name: (t.partitions, t.settings) for t in pipeline.topics_and_changelogs} == {
        "shop.orders": (6, {}),
        "shop.refunds": (6, {}),
        "shop.customers": (6, compact),
        "shop.sums": (None, {}),
        "shop.totals.changelog": (6, compact),
    }
    [note] = pipeline.notes
    assert "sums: is written exactly once" in note


def test_a_count_goes_through_a_shared_table_to_the_next_streamlet(tmp_path):
    pipeline = stateful(tmp_path, TWIN).load()
    assert pipeline.topics["a"].partitions == pipeline.streamlets["twin"].changelog.partitions == 6


@pytest.mark.parametrize(
    ("conf", "group"),
    [
        ("", "shop.totals.orders"),
        (own("sidecar.inlets.refunds.group = g"), "g"),
        ('flow.topics.refunds.consumer-config."group.id" = g', "g"),
    ],
)
def test_the_inlets_group_is_the_one_that_the_sidecar_joins(tmp_path, conf, group):
    pipeline = stateful(tmp_path, "", conf).load()
    assert {pipeline.group(PortPath("totals", x)) for x in ("orders", "refunds")} == {group}
    assert {inlet.group for inlet in settings_of(pipeline)[0].inlets} == {group}


@pytest.mark.parametrize("name", ["changelog.topic.name", "sidecar.changelog-topic"])
def test_the_changelog_takes_a_name_replicas_and_settings(tmp_path, name):
    conf = own(f"{name} = kept, changelog {{ replicas = 2, topic.max.message.bytes = 8 MiB }}")
    pipeline = stateful(tmp_path, "topics.sums.replicas = 3", conf).load()
    changelog = pipeline.streamlets["totals"].changelog
    assert changelog.name == settings_of(pipeline)[0].store.changelog.topic == "kept"
    assert changelog.replicas == 2
    assert changelog.settings == {"cleanup.policy": "compact", "max.message.bytes": "8388608"}


@pytest.mark.parametrize(
    ("extra", "replicas"),
    [
        ("", None),
        ("topics { orders.replicas = 2, sums.replicas = 3 }", 3),
        ("topics.sums.replicas = 1", None),
    ],
)
def test_the_changelog_is_as_safe_as_any_topic_of_the_pipeline(tmp_path, extra, replicas):
    assert stateful(tmp_path, extra).load().streamlets["totals"].changelog.replicas == replicas


@pytest.mark.parametrize(
    ("extra", "conf", "problem"),
    [
        ("topics.customers = null", "", "the table 'totals.customers' is on no topic"),
        ("topics.sums.producers = [totals.out, totals.customers]", "", "is a table, so it belongs"),
        ("topics.sums.consumers = [totals.customer]", "", "did you mean customers?"),
        ("topics.customers.topic.cleanup.policy = delete", "", "must have compact, since"),
        ("", "flow.topics.customers.partitions = 3", "'customers' has 3 and 'orders' has 6"),
        (f"topics.refunds {{ {THEIRS}, partitions = 8 }}", "", "6 and 'refunds' has 8"),
        (f"{TWIN}\ntopics.b.partitions = 2", "", "'b' has 2 and 'orders' has 6"),
        ("topics.customers.cluster = far", "", "and 'customers' are on the cluster 'default' and"),
        ("topics.sums.cluster = far", "", "it runs exactly once, which needs all its ports on one"),
        ("topics.sums.topic.name = shop.totals.changelog", "", "is also the topic 'sums'"),
        (TWIN, own("changelog.topic.name = shop.twin.changelog"), "the changelog of 'totals'"),
        ("", own("changelog.topic.name = a/b"), "must be 1 to 249"),
        ("", own("changelog.topic.name = a, sidecar.changelog-topic = b"), "remove one"),
        ("", own("changelog.partitions = 6"), "as many as the inlets"),
        ("", own("changelog.replica = 3"), "did you mean replicas?"),
        ("", own("changelog.topic.cleanup.policy = delete"), "must be compact"),
        ("", own("changelog.topic.cleanup.policy = [compact, delete]"), "must be compact"),
        ("", own("sidecar.inlets { orders.group = a, refunds.group = b }"), "share one group"),
    ],
)
def test_what_is_refused(tmp_path, extra, conf, problem):
    [line] = stateful(tmp_path, extra, conf).refusal()
    assert problem in line


def test_a_tables_contract_and_format_are_checked_like_any_ports(tmp_path):
    extra = "streamlets.sink = sink, topics.customers.consumers = [sink.in, totals.customers]"
    assert stateful(tmp_path, extra).refusal()[1] == (
        "'sink.in' (json cart-events.v1) is not compatible with "
        "'totals.customers' (json customers.v1)."
    )
    avro = replace(TOTALS, tables=(port("customers", format="avro"),))
    [line] = stateful(tmp_path, descriptors=[avro]).refusal()
    assert "port 'customers': format 'avro' is not accepted" in line


def test_with_only_tables_there_is_no_changelog_and_outlets_may_be_elsewhere(tmp_path):
    conf = own("changelog.replicas = 3")
    pipeline = stateful(tmp_path, "topics.sums.cluster = far", conf, descriptors=[LOOKUP]).load()
    assert pipeline.streamlets["totals"].changelog is None
    [note] = pipeline.notes
    assert note.endswith("changelog.replicas: has no effect, as 'totals' has no state or timer")


def test_an_unmanaged_topics_count_is_unknown_until_it_is_written(tmp_path):
    def notes(keys):
        return stateful(tmp_path, f"topics.refunds {{ {keys} }}", descriptors=[LOOKUP]).load().notes

    [note] = notes(THEIRS)
    assert "the count is unknown for the unmanaged 'refunds'; set partitions there" in note
    assert notes(f"{THEIRS}, partitions = 6") == ()


def test_an_inlet_on_a_tables_topic_is_told_of_compaction_and_a_writer_makes_no_loop(tmp_path):
    both = replace(LOOKUP, tables=(port("customers"),))
    extra = "streamlets.sink = sink, topics.sums = null, topics.customers "
    extra += "{ producers = [totals.out], consumers = [sink.in, totals.customers] }"
    [note] = stateful(tmp_path, extra, descriptors=[both, SINK]).load().notes
    assert "refuses records without a key, and 'sink.in' may get only" in note
