import json
from pathlib import Path

import pytest
from confluent_kafka.admin import NewPartitions

from tests.support.kafka import Record, unique
from tests.support.processes import FLOW, free_port


@pytest.fixture(autouse=True)
def _brokers(_alone, kafka, monkeypatch):
    monkeypatch.setenv("FLOW_BOOTSTRAP_SERVERS", kafka.bootstrap_servers)


def contents(records):
    return [(r.partition, r.key, r.value, r.headers) for r in records]


def test_keys_land_where_another_client_puts_them(flow, kafka):
    ours = kafka.create_topic(partitions=5, config={"max.message.bytes": 50_000})
    theirs = kafka.create_topic(partitions=5)
    lines = [json.dumps({"user": {"id": n % 40}, "pad": "x" * 300}) for n in range(4000)]
    Path("in.jsonl").write_text("\n".join(lines))

    result = flow("send", ours, "in.jsonl", "--key-field", "user.id", "--header", "a=b=c")

    assert result.stdout == f"sent 4,000 records to {ours} at {kafka.bootstrap_servers}\n"
    kafka.produce(theirs, [Record(v, str(n % 40), [("a", "b=c")]) for n, v in enumerate(lines)])
    assert contents(kafka.read(ours)) == contents(kafka.read(theirs))


def test_what_tail_prints_as_json_is_sent_back_byte_for_byte(flow, kafka):
    source, copy = kafka.create_topic(), kafka.create_topic()
    records = [
        Record(b"\xff\x00\x1b[2J\n", b"\xfe", [("h", None), ("h", b"\x80"), ("é", b"")]),
        Record(None, b""),
        Record(None),
        Record(b"", "ключ"),
        Record("\u202e\x9b[bold]"),
    ]
    kafka.produce(source, records, config={"compression.type": "zstd"})

    printed = flow("tail", source, "--no-follow", "--json").stdout
    assert flow("send", copy, "--format", "records", input=printed).exit_code == 0
    assert contents(kafka.read(copy)) == contents(kafka.read(source))
    assert printed.replace("\n", "").isprintable()

    lines = flow("tail", source, "--no-follow").stdout.splitlines()
    assert [line.split("Z  ")[1] for line in lines] == [
        r"\xfe  [h=(null), h=\x80, é=(empty)]  \xff\x00\x1b[2J\n",
        "(empty)  (null)",
        "(null)  (null)",
        "ключ  (empty)",
        r"(null)  \u202e\x9b[bold]",
    ]


def test_tail_chooses_where_to_start_and_stop(flow, kafka):
    topic = kafka.create_topic(partitions=3, config={"retention.ms": -1})
    kafka.produce(topic, [Record(str(n), partition=n % 2, timestamp=1000 + n) for n in range(30)])

    def values(*options):
        return [int(line.split()[-1]) for line in flow("tail", topic, *options).stdout.splitlines()]

    assert values("--no-follow") == list(range(10, 30))
    assert values("--no-follow", "-n", 0) == []
    assert values("--no-follow", "-n", 2, "--partition", 1) == [27, 29]
    assert values("--from-beginning", "--count", 3) == [0, 1, 2]
    assert "partitions 0 to 2, and not 3" in flow("tail", topic, "--partition", 3).stderr


def test_tail_passes_over_aborted_records_and_ends_after_a_marker(flow, kafka):
    topic = kafka.create_topic()
    producer = kafka.producer({"transactional.id": unique()})
    producer.init_transactions(60)
    for value, end in (("no", producer.abort_transaction), ("yes", producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(60)
        end(60)
    kafka.read(topic, at_least=1)
    assert flow("tail", topic, "--no-follow").stdout.split()[3:] == ["yes"]


def test_tail_follows_new_partitions_and_does_not_bring_back_a_deleted_topic(kafka, processes):
    topic = kafka.create_topic()
    kafka.produce(topic, ["first"])
    tail = processes.start([*FLOW, "tail", topic, "--kafka", kafka.bootstrap_servers])
    tail.wait_for_output("first")
    kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    kafka.wait_until_served(topic, 2)
    kafka.produce(topic, ["second"], partition=1)
    tail.wait_for_output("second")

    kafka.admin.delete_topics([topic])[topic].result()
    assert tail.wait() == 1
    assert tail.output.endswith(f"the topic {topic} does not exist\n")
    assert topic not in kafka.topics()


@pytest.mark.parametrize("command", ["send", "tail"])
def test_a_misspelt_topic_is_not_created(flow, kafka, command):
    topic = kafka.create_topic()
    result = flow(command, topic + "s", input="x\n")
    assert result.exit_code == 1
    assert result.stderr.endswith(f"did you mean {topic}?\n")
    assert topic + "s" not in kafka.topics()


@pytest.mark.parametrize("command", ["send", "tail"])
def test_a_broker_that_is_away_takes_one_line(flow, command):
    address = f"127.0.0.1:{free_port()}"
    result = flow(command, "t", "--kafka", address, input="x\n")
    assert result.exit_code == 1
    [line] = result.stderr.splitlines()
    assert f"cannot reach the broker at {address}" in line
    assert flow(command, "t", "--kafka", "127.0.0.1:port").stderr.startswith("--kafka")


def test_a_topic_id_is_looked_up_in_the_blueprint(flow, kafka):
    pipeline = unique()
    Path("blueprint.conf").write_text(f"""blueprint {{
        name = {pipeline}, streamlets.a = a, topics.orders {{ consumers = [a.in], partitions = 2 }}
    }}""")
    assert "create it with flow topics apply" in flow("send", "orders", input="x\n").stderr
    assert flow("send", "orders", "--create", "--partition", 1, input="x\n").exit_code == 0
    assert kafka.end_offsets(f"{pipeline}.orders") == {0: 0, 1: 1}
    assert flow("tail", "orders", "--count", 1).stdout.startswith("1@0  ")


def test_a_record_that_fits_only_compressed_is_sent_compressed(flow, kafka):
    topic, line = kafka.create_topic(config={"max.message.bytes": 5000}), "x" * 50_000
    command = "send", topic, "--kafka", kafka.bootstrap_servers
    assert flow(*command, input=line).exit_code == 1
    assert flow(*command, "--compression", "zstd", input=line).exit_code == 0
    assert [each.value for each in kafka.read(topic)] == [line.encode()]


def test_a_failed_send_says_what_was_written(flow, kafka):
    topic = kafka.create_topic()
    Path("bad.jsonl").write_text("1\n{\n3\n")
    assert flow("send", topic, "bad.jsonl").stderr.startswith("bad.jsonl, line 2: is not JSON")
    assert kafka.end_offsets(topic) == {0: 0}

    piped = flow("send", topic, "--format", "json", input="1\n{\n3\n")
    assert (piped.exit_code, piped.stderr.splitlines()[1]) == (1, "Kafka confirmed 1 record")
    too_large = flow("send", topic, input=f"small\n{'x' * 2_000_000}\nlast\n")
    assert "max.message.bytes" in too_large.stderr
    assert [record.value for record in kafka.read(topic)] == [b"1", b"small"]
