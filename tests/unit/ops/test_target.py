"""Which brokers a command chooses. Nothing connects to them."""

import os

import pytest

from sidecar.blueprint import Topic
from sidecar.local.sessions import announce
from sidecar.ops import sessions
from sidecar.ops.errors import CommandError
from sidecar.ops.sessions import Session
from sidecar.ops.target import connection_for

PLAIN = Topic(id="t", name="t")
PLACED = Topic(id="t", name="t", bootstrap_servers="own.invalid:1")


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_STATE_HOME": str(tmp_path)})


def host(topic, blueprint=None, kafka=None):
    return connection_for(topic, blueprint, kafka).bootstrap_servers[0][0].removesuffix(".invalid")


def test_the_order_of_precedence(tmp_path):
    blueprint = tmp_path.resolve() / "b.conf"
    with announce(Session(brokers="kafka.invalid:1", owns_brokers=True)):
        assert (host(PLAIN, blueprint), host(PLACED, blueprint)) == ("kafka", "own")
        with announce(
            Session(brokers="run.invalid:1", owns_brokers=True, blueprint=str(blueprint))
        ):
            assert (host(PLAIN, blueprint), host(PLACED, blueprint)) == ("run", "run")
            with pytest.raises(CommandError, match="choose a broker"):
                host(PLAIN)
            os.environ["FLOW_BOOTSTRAP_SERVERS"] = "env.invalid:1"
            assert (host(PLAIN, blueprint), host(PLACED, blueprint)) == ("env", "own")
            assert host(PLACED, blueprint, "flag.invalid:1") == "flag"


def test_a_local_broker_is_not_given_the_users_credentials():
    os.environ["FLOW_KAFKA_SECURITY_PROTOCOL"] = "SSL"
    with announce(Session(brokers="kafka.invalid:1", owns_brokers=True)):
        assert (
            connection_for(PLAIN, None, None).security
            != connection_for(PLACED, None, None).security
        )


def test_a_session_whose_owner_has_gone_is_ignored(tmp_path):
    with announce(Session(brokers="kafka.invalid:1", owns_brokers=True)):
        [file] = tmp_path.glob("*/*/session.json")
        text = file.read_text()
    file.parent.mkdir()
    file.write_text(text)
    assert sessions.running() == []
