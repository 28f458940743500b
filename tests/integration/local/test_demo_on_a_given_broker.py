"""`flow demo --kafka`. `make test-versions` runs it to its end."""

from confluent_kafka import Producer

from tests.support.kafka import Kafka


def test_it_writes_to_no_topic_that_was_there_before_it(flow):
    # A broker of its own, because the demo's topics have fixed names.
    with Producer({"test.mock.num.brokers": 1, "log_level": 0}) as owner:
        [broker] = owner.list_topics(timeout=30).brokers.values()
        kafka = Kafka(f"{broker.host}:{broker.port}")
        kafka.produce("shop.cart-events", ["someone else's"])

        result = flow("demo", "--kafka", kafka.bootstrap_servers)

        assert result.exit_code == 1
        assert "topics of its own, and these exist: shop.cart-events" in result.stderr
        assert len(kafka.read("shop.cart-events")) == 1


def test_it_takes_only_one_broker(flow):
    assert flow("demo", "--in-memory", "--kafka", "127.0.0.1:1").exit_code == 2
