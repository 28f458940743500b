"""The settings of exactly once."""

from tests.unit.config.helpers import problem, settings, warning

ONCE = {"GUARANTEE": "exactly-once"}


def test_the_default_is_at_least_once():
    assert not settings().is_exactly_once
    assert settings(GUARANTEE=" Exactly-Once ").is_exactly_once


def test_another_client_s_word_for_it_is_answered_with_ours():
    assert "must be at-least-once or exactly-once" in problem(GUARANTEE="exactly_once_v2")


def test_ports_on_two_clusters_are_refused():
    elsewhere = {"OUTLET_OUT_BOOTSTRAP_SERVERS": "other:9092"}
    assert settings(**elsewhere)
    assert "the inlet in and the outlet out name no broker in common" in problem(
        **ONCE, **elsewhere
    )
    assert settings(**ONCE, OUTLET_OUT_BOOTSTRAP_SERVERS="other:9092,Kafka:9092")


def test_ports_with_different_credentials_are_refused():
    sasl = {"KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT", "KAFKA_SASL_MECHANISM": "PLAIN"}
    sasl |= {"KAFKA_SASL_USERNAME": "reader", "KAFKA_SASL_PASSWORD": "secret"}
    assert settings(**ONCE, **sasl, OUTLET_OUT_KAFKA_SASL_USERNAME="reader")
    assert "one principal" in problem(**ONCE, **sasl, OUTLET_OUT_KAFKA_SASL_USERNAME="writer")


def test_a_timeout_that_no_transaction_could_meet_is_refused():
    assert "must be at least 1s" in problem(**ONCE, TRANSACTION_TIMEOUT="50ms")


def test_what_defeats_its_purpose_is_warned_of():
    assert "read_uncommitted" in warning(**ONCE, KAFKA_ISOLATION_LEVEL="read_uncommitted")
    assert "has no effect without FLOW_GUARANTEE" in warning(TRANSACTIONAL_ID_PREFIX="team.")
