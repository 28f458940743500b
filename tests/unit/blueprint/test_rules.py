"""Each rule of verification, tripped alone."""

from dataclasses import replace

import pytest

from sidecar.descriptor import Contract, Descriptor, Parameter, Port, fingerprint
from tests.support.blueprints import BLUEPRINT, ROUTER, SINK, Project, port

# fmt: off
IN_THE_BLUEPRINT = [
    ("connections {}", "connections", "older format"),
    ("nmae = x", "nmae", "did you mean name?"),
    ("topcis { a {} }", "topcis", "did you mean topics?"),
    ("name = Shop", "name", "1 to 40"),
    (f"name = {'a' * 41}", "name", "1 to 40"),
    ("name = [a]", "name", "a single value"),
    ("formats = [json, xml]", "formats", "'xml' is not a format"),
    ("formats = []", "formats", "at least one"),
    ("streamlets.Big = sink, topics.valid.consumers += Big.in", "streamlets.Big", "1 to 63"),
    ("streamlets.sink = snik", "streamlets.sink", "named 'snik'; did you mean sink?"),
    ("streamlets.sink = builtin/graph", "streamlets.sink", "built into the JVM sidecar"),
    ("streamlets.sink { replicas = 2 }", "streamlets.sink", "name of a descriptor"),
    ("streamlets.more = sink", "streamlets.more", "the inlet 'more.in' is on no topic"),
    ("topics.other = 3", "topics.other", "must be a block"),
    ("topics.orders.cluster = A_b", "topics.orders.cluster", "the cluster name"),
    ('topics.valid.topic.name = "a b"', "topics.valid.topic.name", "Kafka topic name"),
    ('topics.valid.topic.name = ".."', "topics.valid.topic.name", "Kafka topic name"),
    (f"topics.valid.topic.name = {'a' * 250}", "topics.valid.topic.name", "1 to 249"),
    ("topics.valid.topic = named", "topics.valid.topic", "must be a block"),
    ("topics.valid.topic.nmae = x", "topics.valid.topic.nmae", "did you mean name?"),
    ("topics.valid.topic.retension.ms = 1", "topics.valid.topic.retension.ms", "retention.ms?"),
    ("topics.valid.topic.retention.ms = soon", "topics.valid.topic.retention.ms", "duration"),
    ("topics.valid.topic.cleanup.policy = compacted",
     "topics.valid.topic.cleanup.policy", "did you mean compact?"),
    ("topics.valid.topic.cleanup.policy = [compact, old]",
     "topics.valid.topic.cleanup.policy", "cannot be 'old'"),
    ("topics.valid.topic.compression.type = none",
     "topics.valid.topic.compression.type", "uncompressed"),
    ("topics.valid.topic.retention.ms = -2", "topics.valid.topic.retention.ms", "from -1"),
    ("topics.valid.topic.segment.bytes = 2 GiB", "topics.valid.topic.segment.bytes", "2147483647"),
    ("topics.valid.topic.preallocate = yes", "topics.valid.topic.preallocate", "true, false"),
    ("topics.valid.topic.min.cleanable.dirty.ratio = 50",
     "topics.valid.topic.min.cleanable.dirty.ratio", "from 0 to 1"),
    ("topics.valid.topic.partitions = 1", "topics.valid.topic.partitions", "belongs beside"),
    ("topics.valid.producers = router.valid", "topics.valid.producers", "must be a list"),
    ("topics.valid.producers = [router]", "topics.valid.producers", "not a port path"),
    ("topics.valid.producers = [a.b.c]", "topics.valid.producers", "not a port path"),
    ("topics.valid.producers = [ruoter.valid]", "topics.valid.producers", "did you mean router?"),
    ("topics.valid.producers = [router.vlaid]", "topics.valid.producers", "did you mean valid?"),
    ("topics.valid.producers = [router.in]", "topics.valid.producers", "is an inlet"),
    ("topics.x.consumers = [router.valid]", "topics.x.consumers", "is an outlet"),
    ("topics.x.consumers = [sink.in]", "topics.x.consumers", "already on 'valid'"),
    ("topics.x.producers = [router.valid]", "topics.x.producers", "already on 'valid'"),
    ("topics.x.producer = [router.valid]", "topics.x.producer", "did you mean producers?"),
    ("topics.valid { managed = no, cluster = main }", "topics.valid.producers", "only be read"),
    ("topics.orders.cluster = null", "topics.orders", "bootstrap.servers or a cluster"),
    ("topics.valid.managed = maybe", "topics.valid.managed", "true or false"),
    ("topics.valid.partitions = 0", "topics.valid.partitions", "whole number from 1"),
    ("topics.valid.replicas = 1.5", "topics.valid.replicas", "whole number from 1"),
    ("topics.valid.replicas { a = 1 }", "topics.valid.replicas", "cannot be a block"),
    ("topics.valid.partitons = 3", "topics.valid.partitons", "did you mean partitions?"),
    ("topics.valid.consumer-confg { a = 1, b = 2 }", "topics.valid.consumer-confg", "-config?"),
    ("topics.valid.consumer-confg {}", "topics.valid.consumer-confg", "consumer-config?"),
    ("topics.valid.bootstrap.server = a", "topics.valid.bootstrap.server", "bootstrap.servers?"),
    ('topics.valid.bootstrap.servers = "a:b"', "topics.valid.bootstrap.servers", "host:port"),
    ("topics.valid.producer-config.acks = 1", "topics.valid.producer-config.acks", "can be lost"),
    ("topics.valid.consumer-config.auto.ofset.reset = latest",
     "topics.valid.consumer-config.auto.ofset.reset", "did you mean auto.offset.reset?"),
    ("topics.valid.consumer-config.flow.batch.max-records = 0",
     "topics.valid.consumer-config.flow.batch.max-records", "above 0"),
    ("topics.valid.consumer-config.flow.batch.max-record = 9",
     "topics.valid.consumer-config.flow.batch.max-record", "did you mean batch.max-records?"),
    ("topics.orders.consumer-config { heartbeat.interval.ms = 9000, session.timeout.ms = 6000 }",
     "streamlets.router", "its sidecar would refuse"),
    ("streamlets.r2 = router, topics.orders.consumers = [router.in, r2.in]\n"
     "topics.twin { producers = [r2.valid], topic.name = shop.valid, partitions = 1 }",
     "topics.twin", "with other settings"),
]

IN_AN_OVERRIDE = [
    ("topic.valid {}", "topic", "did you mean topics?"),
    ("topics.vlaid.partitions = 1", "topics.vlaid", "no topic 'vlaid'; did you mean valid?"),
    ("streamlets.snik.replicas = 1", "streamlets.snik", "no streamlet 'snik'; did you mean sink?"),
    ("topics.valid.producers = []", "topics.valid.producers", "only in the blueprint"),
    ("topics.valid.consumers = []", "topics.valid.consumers", "only in the blueprint"),
    ("topics.valid.managed = false", "topics.valid.managed", "only in the blueprint"),
    ("topics.valid.topic.name = x", "topics.valid.topic.name", "only in the blueprint"),
    ("topics.valid.partitions = -1", "topics.valid.partitions", "whole number"),
]

FOR_A_STREAMLET = [
    ("replicas", "-1", "whole number from 0"),
    ("replicas", "two", "whole number from 0"),
    ("replicas", "true", "whole number from 0"),
    ("replicas", "9" * 5000, "whole number from 0"),
    ("replica", "2", "did you mean replicas?"),
    ("config.limit", "many", "not an integer"),
    ("config.limit", "[1]", "single value"),
    ("config.limt", "1", "did you mean limit?"),
    ("command", '"run \'it"', "not closed"),
    ("command", "[]", "is empty"),
    ("sidecar.batch-timeuot", "1m", "did you mean batch-timeout?"),
    ("sidecar.batch-timeout", "soon", "duration"),
    ("sidecar.inlets.inn.group", "g", "did you mean in?"),
    ("sidecar.inlets.in.topic", "t", "comes from the blueprint"),
    ("sidecar.kafka.sesion.timeout.ms", "9000", "did you mean session.timeout.ms?"),
    ("sidecar.consumer-config", "x", "write kafka.<property>"),
    ("sidecar.env.FLOW_PIPELINE", "x", "FLOW_ variables"),
    ("env.FLOW_REGISTRY_TOKEN", "hunter2", "give it under secrets"),
    ("env.9lives", "x", "not a legal name"),
    ("secrets.TOKEN", "hunter2", "<secret name>/<key>"),
    ("resources.limit.memory", "1Gi", "did you mean limits.memory?"),
    ("resources.limits.memory", "lots", "not a quantity"),
    ("resources.limits.memory", "512m", "not a quantity"),
    ("resources.requests.cpu", "2, resources.limits.cpu = 500m", "more than the limit"),
    ("autoscale.max-replicas", "2, replicas = 3", "less than replicas"),
    ("autoscale.target-lagg", "2", "did you mean target-lag?"),
]
# fmt: on


@pytest.mark.parametrize(
    ("extra", "key", "says"), IN_THE_BLUEPRINT, ids=[case[0][:60] for case in IN_THE_BLUEPRINT]
)
def test_a_mistake_in_the_blueprint(tmp_path, extra, key, says):
    [line] = Project(tmp_path, extra).refusal()
    assert line.startswith(f"blueprint.conf: blueprint.{key}: ")
    assert says in line


@pytest.mark.parametrize(("conf", "key", "says"), IN_AN_OVERRIDE)
def test_a_mistake_in_an_override(tmp_path, conf, key, says):
    [line] = Project(tmp_path, "", "", f"flow {{ {conf} }}").refusal()
    assert line.startswith(f"1.conf: flow.{key}: ")
    assert says in line


@pytest.mark.parametrize(("key", "value", "says"), FOR_A_STREAMLET, ids=lambda text: text[:30])
def test_a_mistake_in_a_streamlets_settings(tmp_path, key, value, says):
    [line] = Project(tmp_path, "", f"flow.streamlets.router {{ {key} = {value} }}").refusal()
    assert line.startswith(f"0.conf: flow.streamlets.router.{key}: ")
    assert says in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("blueprint {\n  name = a:b\n}", "blueprint.conf:2:11: syntax error"),
        ("blueprint { name = x }", "blueprint.streamlets: a blueprint needs at least one"),
        ("", "there is no blueprint { } block"),
        ("bluepint { name = x }", "bluepint: unknown key; did you mean blueprint?"),
        (BLUEPRINT + "bluepirnt.topics.valid.partitions = 2", "did you mean blueprint?"),
        (BLUEPRINT + "topics { x {} }", "topics: belongs inside blueprint"),
        (BLUEPRINT + "flow.topics.valid.partitions = 1", "only from a file given with --conf"),
        (BLUEPRINT + '"blueprint.name" = x', "quotes make this a single key"),
    ],
)
def test_a_file_of_the_wrong_shape(tmp_path, text, says):
    project = Project(tmp_path)
    project.blueprint.write_text(text)
    assert says in project.refusal()[0]


def test_a_required_parameter_must_be_set(tmp_path):
    descriptors = (ROUTER, replace(SINK, parameters=(Parameter("table"),)))
    [line] = Project(tmp_path, descriptors=descriptors).refusal()
    assert "set flow.streamlets.sink.config.table" in line
    Project(tmp_path, "", "flow.streamlets.sink.config.table = t", descriptors=descriptors).load()


def test_there_must_be_descriptors(tmp_path):
    project = Project(tmp_path, descriptors=())
    assert project.refusal() == ["descriptors: there are no descriptors (*.json) in this folder"]
    project.descriptors.rmdir()
    assert "cannot list the descriptors" in project.refusal()[0]


@pytest.mark.parametrize(
    ("descriptor", "says"),
    [
        (SINK, "descriptors/1.json describes 'sink' too"),
        (Descriptor("x", inlets=(port("in", format="protobuf"),)), "'protobuf' is not accepted"),
        (Descriptor("x", inlets=(port("in", format="avro"),)), "blueprint.formats = [json, avro]"),
        (
            Descriptor("x", inlets=(Port("in", Contract("json", "a.v1", fingerprint("a.v2"))),)),
            "is not that of the schema name",
        ),
    ],
)
def test_a_bad_descriptor(tmp_path, descriptor, says):
    [line] = Project(tmp_path, descriptors=(ROUTER, SINK, descriptor)).refusal()
    assert line.startswith("descriptors/2.json: ")
    assert says in line


NEW_SINK = Descriptor("new-sink", inlets=(port("in", "cart-events.v2"),))
NEW_SOURCE = Descriptor("new-source", outlets=(port("out", "cart-events.v2"),))
AVRO_SINK = Descriptor("avro-sink", inlets=(port("in", format="avro"),))
OUTSIDE = "streamlets.new = new-sink, topics.x { consumers = [new.in], managed = false,"


@pytest.mark.parametrize(
    ("extra", "first", "second"),
    [
        ("streamlets.sink = new-sink", "router.valid", "'sink.in' (json cart-events.v2)"),
        ("streamlets.sink = avro-sink", "router.valid", "'sink.in' (avro cart-events.v1)"),
        (
            "streamlets.new = new-source, topics.valid.producers = [router.valid, new.out]",
            "router.valid",
            "'new.out' (json cart-events.v2)",
        ),
        (
            "streamlets.new = new-sink, topics.orders.consumers = [router.in, new.in]",
            "router.in",
            "'new.in' (json cart-events.v2)",
        ),
        (
            f"{OUTSIDE} cluster = default, topic.name = shop.valid }}",
            "router.valid",
            "'new.in' (json cart-events.v2)",
        ),
        (
            f'{OUTSIDE} bootstrap.servers = [b, "C:1"], topic.name = shop.valid }}\n'
            'topics.valid.bootstrap.servers = "a:9092, b:9092"',
            "router.valid",
            "'new.in' (json cart-events.v2)",
        ),
    ],
)
def test_a_mismatch_names_both_ports_and_contracts(tmp_path, extra, first, second):
    descriptors = (ROUTER, SINK, NEW_SINK, NEW_SOURCE, AVRO_SINK)
    project = Project(tmp_path, f"formats = [json, avro], {extra}", descriptors=descriptors)
    place, mismatch = project.refusal()
    assert place.startswith("blueprint.conf: blueprint.topics.")
    assert mismatch == f"'{first}' (json cart-events.v1) is not compatible with {second}."


def test_one_name_on_two_clusters_is_two_topics(tmp_path):
    extra = f"{OUTSIDE} cluster = far, topic.name = shop.valid }}"
    assert len(Project(tmp_path, extra, descriptors=(ROUTER, SINK, NEW_SINK)).load().topics) == 3
