import subprocess
import sys
from dataclasses import replace

import pytest

from sidecar.config import ConfigError, load_connection, sidecar_variables
from sidecar.config.options import GLOBAL_OPTIONS, PORT_OPTIONS
from sidecar.config.parameters import resolve_parameters
from sidecar.config.properties import KNOWN
from sidecar.config.settings import MIB, Connection, Inlet, Outlet, Settings
from sidecar.descriptor import Parameter, ParameterType, Port
from tests.unit.config.helpers import (
    CONTRACT,
    DESCRIPTOR,
    environment,
    load,
    problem,
    problems,
    settings,
    warning,
)


def test_five_variables_are_enough():
    def connection(port):
        return Connection(bootstrap_servers=(("kafka", 9092),), client_id=f"shop.router.{port}")

    inlet = Inlet(name="in", topic="carts", group="shop.router.in", connection=connection("in"))
    outlet = Outlet(name="out", topic="valid", connection=connection("out"))
    expected = Settings(pipeline="shop", streamlet="router", inlets=(inlet,), outlets=(outlet,))
    assert settings() == expected
    assert settings(LOG_LEVEL="", KAFKA_ACKS=" ", INLET_OTHER_TOPIC="", KERNEL="python") == expected


def test_values_are_read_as_people_write_them():
    loaded = settings(
        BOOTSTRAP_SERVERS=" PLAINTEXT://a:1, b ,[::1]:3,\n",
        BATCH_TIMEOUT="2 minutes",
        NARROW_AFTER="OFF",
        LOG_LEVEL="WARN",
        CONTRACT_FORMATS="json, Avro",
        PROCESS_PORT="9100",
        OUTLET_OUT_EMPTY_AS_TOMBSTONE="yes",
        KAFKA_ISOLATION_LEVEL="read_uncommitted",
        KAFKA_COMPRESSION_TYPE="zstd",
    )
    assert loaded.inlets[0].connection.bootstrap_servers == (("a", 1), ("b", 9092), ("::1", 3))
    assert (loaded.batch_timeout, loaded.narrow_after, loaded.log_level) == (120, None, "warning")
    assert loaded.contract_formats == {"json", "avro"}
    assert loaded.process_address == "127.0.0.1:9100"
    assert not loaded.inlets[0].read_committed
    assert (loaded.outlets[0].compression, loaded.outlets[0].empty_as_tombstone) == ("zstd", True)


@pytest.mark.parametrize("name", ["SHUTDOWN_TIMEOUT", "BATCH_TIMEOUT"])
def test_a_duration_that_was_probably_meant_as_seconds_is_a_warning(name):
    assert warning(**{name: 30}) == f"FLOW_{name}: 30 is in milliseconds; for seconds, write 30s"
    assert settings(**{name: "30ms"}) != settings(**{name: 30_000}, KAFKA_RETRY_BACKOFF_MS=30)


def test_every_problem_is_listed_at_once_by_its_variable():
    bad = {"PIPELINE": None, "METRICS_PORT": 70000, "SHUTDOWN_TIMEOUT": "soon", "KAFKA_ACKS": 1}
    bad |= {"INLET_IN_TOPIC": "a b", "BATCH_MAX_BYTES": "0", "BOOTSTRAP_SERVERS": "kafka:x"}
    assert sorted(p.split(":")[0] for p in problems(**bad)) == sorted(f"FLOW_{n}" for n in bad)
    assert [p.split(":")[0] for p in problems(base={})] == [
        "FLOW_PIPELINE",
        "FLOW_STREAMLET",
        "FLOW_INLET_<PORT>_TOPIC",
        "FLOW_BOOTSTRAP_SERVERS",
    ]


@pytest.mark.parametrize(
    "text", ["\x1b[2J", "\udcff", "9" * 5000, "-1", "nan", "http://[", "'1'", "0"], ids=range(8)
)
def test_no_value_causes_a_traceback_or_steers_the_terminal(text):
    names = [*GLOBAL_OPTIONS, *(f"INLET_IN_{name}" for name in PORT_OPTIONS["inlet"])]
    names += [
        f"KAFKA_{name}{suffix}"
        for name in KNOWN
        for suffix in ("", "_FILE")
        if not suffix or "SASL" in name
    ]
    variables = dict.fromkeys(names, text)
    for working in ({}, {"KAFKA_SECURITY_PROTOCOL": "SASL_SSL", "KAFKA_SASL_MECHANISM": "PLAIN"}):
        assert all(message.isprintable() for message in problems(**variables | working))


def test_an_unknown_variable_suggests_the_nearest():
    assert warning(BATCH_TIMOUT="5s").endswith("did you mean FLOW_BATCH_TIMEOUT?")
    assert warning(INLET_INN_GROUP="g").endswith("did you mean FLOW_INLET_IN_GROUP?")
    assert warning(KAFKA_SESION_TIMEOUT_MS=1).endswith("did you mean session.timeout.ms?")
    with pytest.raises(ConfigError) as raised:
        load(PIPELINE=None, PIPLINE="shop")
    assert raised.value.warnings[0].endswith("did you mean FLOW_PIPELINE?")


@pytest.mark.parametrize("service", ["METRICS", "PROCESS", "KAFKA", "PARAM_DB"])
def test_a_services_variables_are_ignored_with_one_warning(service):
    links = {
        "PORT": "tcp://10.0.0.1:80",
        "PORT_80_TCP_ADDR": "10.0.0.1",
        "SERVICE_HOST": "10.0.0.1",
    }
    links |= {"SERVICE_PORT": 80, "SERVICE_PORT_HTTP": 80, "PORT_80_TCP": "tcp://10.0.0.1:80"}
    loaded, (only,) = load(**{f"{service}_{name}": value for name, value in links.items()})
    assert loaded == settings()
    assert only.startswith(f"FLOW_{service}_PORT") and "Kubernetes" in only


def test_a_parameter_may_look_like_a_services_variable():
    loaded = settings(PARAM_DB_SERVICE_HOST="db", PARAM_CACHE_PORT="tcp://cache:1")
    assert loaded.parameters == {"db-service-host": "db", "cache-port": "tcp://cache:1"}


def test_ports_whose_names_hold_the_words_of_variables():
    loaded = settings(
        INLET_IN_KAFKA_TOPIC="b",
        INLET_IN_KAFKA_GROUP="own",
        INLET_IN_KAFKA_SESSION_TIMEOUT_MS=7000,
        INLET_IN_KAFKA_KAFKA_SESSION_TIMEOUT_MS=8000,
        INLET_HOT_TOPIC_TOPIC="c",
    )
    assert [(i.name, i.topic, i.group, i.session_timeout) for i in loaded.inlets] == [
        ("hot-topic", "c", "shop.router.hot-topic", 30),
        ("in", "carts", "shop.router.in", 7),
        ("in-kafka", "b", "own", 8),
    ]


def test_single_variables_beat_properties_text_and_a_port_beats_all_ports():
    ladder = {
        "CONNECTION_CONFIG": "request.timeout.ms=11000",
        "CONSUMER_CONFIG": "# a comment\r\nrequest.timeout.ms : 12000\r\n",
        "INLET_IN_CONNECTION_CONFIG": "request.timeout.ms 13000",
        "INLET_IN_CONSUMER_CONFIG": "request.timeout.ms=14\\\n   000",
        "KAFKA_REQUEST_TIMEOUT_MS": "15000",
        "INLET_IN_KAFKA_REQUEST_TIMEOUT_MS": "16s",
    }
    for height in range(1, 7):
        loaded = settings(**dict(list(ladder.items())[:height]))
        assert loaded.inlets[0].connection.request_timeout == 10 + height
        assert loaded.outlets[0].connection.request_timeout == (11 if height < 5 else 15)


def test_each_port_may_name_its_own_brokers():
    own = {"BOOTSTRAP_SERVERS": None, "INLET_IN_BOOTSTRAP_SERVERS": "a:1"}
    assert problem(**own).startswith("FLOW_BOOTSTRAP_SERVERS: is required")
    loaded = settings(**own, PRODUCER_CONFIG="bootstrap.servers=b:2")
    assert loaded.outlets[0].connection.bootstrap_servers == (("b", 2),)


@pytest.mark.parametrize(
    ("name", "bad", "good", "reason"),
    [
        ("ENABLE_AUTO_COMMIT", "true", "FALSE", "only after its batch is acknowledged"),
        ("ACKS", "1", "-1", "can be lost"),
        ("ENABLE_IDEMPOTENCE", "false", "true", "repeated or reordered"),
        ("TRANSACTIONAL_ID", "tx", "", "FLOW_GUARANTEE=exactly-once"),
        ("PARTITIONER_CLASS", "org.apache.kafka.RoundRobinPartitioner", "", "keys must land"),
        ("PARTITIONER", "consistent", "murmur2_random", "keys must land"),
        ("PARTITIONER_IGNORE_KEYS", "true", "false", "keys must land"),
        ("MAX_POLL_INTERVAL_MS", "20000", "20001", "more than the drain time, 20s"),
        ("ENABLE_SSL_CERTIFICATE_VERIFICATION", "false", "true", "always verified"),
    ],
)
def test_a_property_that_would_break_a_promise_is_refused(name, bad, good, reason):
    message = problem(**{f"KAFKA_{name}": bad})
    assert message.startswith(f"FLOW_KAFKA_{name}: ") and reason in message
    assert reason in problem(CONNECTION_CONFIG=f"{name.lower().replace('_', '.')}={bad}")
    settings(**{f"KAFKA_{name}": good})


def test_a_property_with_no_effect_is_named():
    assert warning(KAFKA_LINGER_MS=5).startswith("FLOW_KAFKA_LINGER_MS: has no effect: ")
    assert warning(PRODUCER_CONFIG="retries=3").startswith("FLOW_PRODUCER_CONFIG: retries: has no")
    assert warning(INLET_IN_KAFKA_ACKS=1).endswith("has no effect on an inlet")
    assert warning(KAFKA_SASL_PASSWORD="x").endswith("while security.protocol is PLAINTEXT")


def test_defaults_give_way_to_one_changed_setting():
    def inlet(**variables):
        return settings(**variables).inlets[0]

    assert inlet(KAFKA_SESSION_TIMEOUT_MS=900).heartbeat_interval == pytest.approx(0.3)
    assert inlet(KAFKA_HEARTBEAT_INTERVAL_MS=40_000).session_timeout == 120
    assert inlet(SHUTDOWN_TIMEOUT="10m").rebalance_timeout > 480
    assert inlet(KAFKA_REQUEST_TIMEOUT_MS=300).fetch_max_wait < 0.3
    assert inlet(KAFKA_FETCH_MAX_WAIT_MS=60_000).connection.request_timeout > 60
    assert inlet(EMITS_MAX_BYTES="1 MiB").batch_max_bytes < MIB

    small = settings(MESSAGE_MAX_BYTES="64 KiB")
    assert small.record_max_bytes == small.inlets[0].batch_max_bytes == 63 * 1024
    tight = settings(BUFFER_MAX_BYTES="1 MiB")
    assert tight.record_max_bytes == tight.decompress_max_bytes == MIB
    assert tight.inlets[0].batch_max_bytes == tight.inlets[0].fetch_max_bytes == MIB // 4
    large = settings(RECORD_MAX_BYTES="100 MiB")
    assert large.message_max_bytes > large.buffer_max_bytes == large.emits_max_bytes == 100 * MIB


def test_a_batch_is_lowered_to_fit_a_message():
    loaded, (only,) = load(BATCH_MAX_BYTES="8 MiB")
    assert loaded.inlets[0].batch_max_bytes == 4 * MIB - 1024
    assert only == "FLOW_BATCH_MAX_BYTES: lowered to 4095 KiB to fit FLOW_MESSAGE_MAX_BYTES"


@pytest.mark.parametrize(
    "pair",
    [
        {"KAFKA_HEARTBEAT_INTERVAL_MS": 5000, "KAFKA_SESSION_TIMEOUT_MS": 5000},
        {"KAFKA_FETCH_MAX_WAIT_MS": 5000, "KAFKA_REQUEST_TIMEOUT_MS": 4000},
        {"RECORD_MAX_BYTES": "2 MiB", "MESSAGE_MAX_BYTES": "2 MiB"},
        {"RECORD_MAX_BYTES": "2 MiB", "BUFFER_MAX_BYTES": "1 MiB"},
        {"METRICS_PORT": 9000, "PROCESS_ADDRESS": "localhost:9000"},
        {"KAFKA_COMPRESSION_TYPE": "lz4", "KAFKA_COMPRESSION_CODEC": "zstd"},
    ],
    ids=lambda pair: "+".join(pair),
)
def test_two_settings_that_conflict_are_both_named(pair):
    message = problem(**pair)
    assert all(f"FLOW_{name}" in message for name in pair)


def test_two_inlets_may_not_share_a_topic_and_a_group():
    assert "each would miss records" in problem(INLET_B_TOPIC="carts", KAFKA_GROUP_ID="g")
    assert len(settings(INLET_B_TOPIC="carts").inlets) == 2


def test_ports_and_parameters_are_checked_against_the_descriptor():
    descriptor = replace(
        DESCRIPTOR,
        inlets=(*DESCRIPTOR.inlets, Port("side", CONTRACT)),
        parameters=(*DESCRIPTOR.parameters, Parameter("region", ParameterType.STRING, "", "")),
    )
    found = problems(
        descriptor=descriptor, OUTLET_OUTT_TOPIC="t", PARAM_MAX_TOTAL="many", PARAM_APIKEY="k"
    )
    by_name = dict(message.split(": ", 1) for message in found)
    assert by_name.pop("FLOW_INLET_SIDE_TOPIC").startswith("is required")
    assert by_name.pop("FLOW_OUTLET_OUTT_TOPIC").endswith("did you mean out?")
    assert by_name.pop("FLOW_PARAM_APIKEY").endswith("did you mean api-key?")
    assert by_name.pop("FLOW_PARAM_REGION").startswith("is required")
    assert list(by_name) == ["FLOW_PARAM_MAX_TOTAL"]
    assert warning(descriptor=DESCRIPTOR, OUTLET_OUT_TOPIC=None).endswith("out are discarded")


def test_parameters_take_their_types_and_defaults():
    loaded = settings(PARAM_MAX_TOTAL="7")
    assert resolve_parameters(DESCRIPTOR, loaded.parameters) == {"api-key": "none", "max-total": 7}


def test_a_tool_reads_only_the_connection():
    noise = {"LOG_LEVEL": "loud", "KAFKA_ACKS": 0}
    environ = environment(**noise, CONNECTION_CONFIG="request.timeout.ms=2000")
    assert load_connection(environ, "tool") == Connection(
        bootstrap_servers=(("kafka", 9092),), client_id="tool", request_timeout=2
    )
    with pytest.raises(ConfigError, match="FLOW_BOOTSTRAP_SERVERS: is required"):
        load_connection({}, "tool")


def test_a_blueprints_sidecar_block_becomes_variables():
    block = {"batch-timeout": "5s", "kafka": {"session.timeout.ms": 9000}}
    block["outlets"] = {"side-out": {"empty-as-tombstone": True}}
    assert sidecar_variables(block) == {
        "FLOW_BATCH_TIMEOUT": "5s",
        "FLOW_KAFKA_SESSION_TIMEOUT_MS": "9000",
        "FLOW_OUTLET_SIDE_OUT_EMPTY_AS_TOMBSTONE": "true",
    }
    bad = {"batch-timout": 1, "narrow-after": 0, "kafka.acks": 1, "inlets.in.topic": "t"}
    with pytest.raises(ConfigError) as raised:
        sidecar_variables(bad)
    assert [message.split(":")[0] for message in raised.value.problems] == list(bad)


def test_parsers_that_are_not_needed_are_not_loaded():
    script = (
        f"import sys, sidecar.config; sidecar.config.load_settings({environment()}); "
        "print({'zig_hocon', 'cryptography', 'javaproperties', 'aiokafka'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
