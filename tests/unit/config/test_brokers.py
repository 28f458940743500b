import pytest

from tests.unit.config.helpers import problem, settings, warning


@pytest.mark.parametrize(
    "form",
    [
        lambda text: {"BOOTSTRAP_SERVERS": text},
        lambda text: {"INLET_IN_KAFKA_BOOTSTRAP_SERVERS": text},
        lambda text: {"BOOTSTRAP_SERVERS": None, "CONNECTION_CONFIG": f"bootstrap.servers={text}"},
    ],
)
def test_a_broker_may_be_a_url(form):
    text = "plaintext://127.0.0.1:1/, SASL_SSL://a:2//,Listener-2://[::1]:3/ kafka+tcp://b/,c:4/"
    [inlet] = settings(**form(text)).inlets
    wanted = (("127.0.0.1", 1), ("a", 2), ("::1", 3), ("b", 9092), ("c", 4))
    assert inlet.connection.bootstrap_servers == wanted


@pytest.mark.parametrize("text", ["plaintext://a:1/topic", "plaintext:///", "ssl://me:pw@a:1/"])
def test_a_url_that_is_more_or_less_than_an_address_is_refused(text):
    assert "must be host:port" in problem(BOOTSTRAP_SERVERS=text)


def test_the_streamlet_s_address_is_no_url():
    assert "must be host:port" in problem(PROCESS_ADDRESS="localhost:9010/")


def test_an_outlet_on_its_own_inlet_s_topic_is_warned_of_only_on_the_same_cluster():
    said = warning(OUTLET_OUT_TOPIC="carts", OUTLET_OUT_BOOTSTRAP_SERVERS="other:1,KAFKA")
    assert said.startswith("FLOW_OUTLET_OUT_TOPIC: the inlet in reads carts too")
    settings(OUTLET_OUT_TOPIC="carts", OUTLET_OUT_BOOTSTRAP_SERVERS="mirror:9092")
