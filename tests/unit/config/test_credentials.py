import asyncio
import json
import threading

import pytest

from sidecar.kafka.client import credentials as credentials_module
from sidecar.kafka.client import oauth
from sidecar.kafka.client.credentials import Credentials, CredentialsError
from tests.support.certificates import Identity, save
from tests.support.oauth import TokenEndpoint, unsigned_token
from tests.unit.config.helpers import settings

SECRET = "hunter2"
OAUTH = {"KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT", "KAFKA_SASL_MECHANISM": "OAUTHBEARER"}


def credentials(**variables):
    return Credentials(settings(**variables).inlets[0].connection.security)


def client_of(endpoint, secret=SECRET):
    options = f'clientId=me clientSecret="{secret}" scope="a b" extension_pool=p'
    return credentials(
        **OAUTH,
        KAFKA_SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL=endpoint.url,
        KAFKA_SASL_JAAS_CONFIG=f"OAuthBearerLoginModule required {options};",
    )


async def provider_of(credentials):
    return (await credentials.connection_arguments())["sasl_oauth_token_provider"]


def token(credentials):
    async def fetch():
        return await (await provider_of(credentials)).token()

    return asyncio.run(fetch())


def failure(credentials):
    with pytest.raises(CredentialsError) as raised:
        token(credentials)
    assert SECRET not in str(raised.value)
    return str(raised.value)


@pytest.fixture
def endpoint():
    with TokenEndpoint("me", SECRET) as endpoint:
        yield endpoint


@pytest.fixture
def no_pause(monkeypatch):
    monkeypatch.setattr(oauth, "_PAUSE", 0)


def test_a_tls_context_is_kept_until_its_files_change(tmp_path):
    path = save(tmp_path / "trust", Identity("first").pem)
    own = credentials(KAFKA_SECURITY_PROTOCOL="SSL", KAFKA_SSL_TRUSTSTORE_LOCATION=path)

    def context():
        return asyncio.run(own.connection_arguments())["ssl_context"]

    assert context() is context()
    save(tmp_path / "trust", "half written")
    assert "FLOW_KAFKA_SSL_TRUSTSTORE_LOCATION" in failure(own)
    save(tmp_path / "trust", Identity("second").pem)
    assert "second" in str(context().get_ca_certs())


def test_a_client_that_keeps_the_provider_sees_a_rotated_token(tmp_path):
    save(tmp_path / "a token", "first\n")
    url = (tmp_path / "a token").as_uri()
    provider = asyncio.run(
        provider_of(credentials(**OAUTH, KAFKA_SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL=url))
    )
    assert asyncio.run(provider.token()) == "first"
    save(tmp_path / "a token", "second")
    assert asyncio.run(provider.token()) == "second"


def test_connections_share_one_token_until_it_is_refused(endpoint, no_pause):
    own = client_of(endpoint)

    async def many():
        return await asyncio.gather(*(provider_of(own) for _ in range(5)))

    assert asyncio.run(many())[0].extensions() == {"pool": "p"}
    assert [token(own)] == endpoint.issued
    assert endpoint.forms == [{"grant_type": ["client_credentials"], "scope": ["a b"]}]
    own.refused()
    assert token(own) == endpoint.issued[1]


def test_a_token_that_is_still_good_outlasts_the_endpoints_outage(endpoint, monkeypatch):
    monkeypatch.setattr(oauth, "_RENEW_AT", 0)
    own = client_of(endpoint)
    first = token(own)
    endpoint.answer = 503, "away"
    assert token(own) == first and len(endpoint.forms) == 2


def test_a_tokens_own_expiry_counts(endpoint):
    answer = {"access_token": unsigned_token("me", lifetime=-1), "expires_in": 3600}
    endpoint.answer = 200, json.dumps(answer)
    own = client_of(endpoint)
    assert token(own) == token(own) and len(endpoint.forms) == 2


def test_the_endpoints_failures_are_named(endpoint, monkeypatch):
    monkeypatch.setattr(oauth, "_PAUSE", 3600)
    wrong = client_of(endpoint, f"{SECRET}-wrong")
    assert "HTTP 401 (invalid_client)" in failure(wrong)
    assert failure(wrong) and len(endpoint.forms) == 1
    for answer, words in {
        (302, ""): "HTTP 302",
        (400, json.dumps({"error": SECRET})): "HTTP 400",
        (200, "<html>"): "did not give a bearer token",
        (200, json.dumps({"access_token": "a\x01b"})): "did not give a bearer token",
    }.items():
        endpoint.answer = answer
        assert words in failure(client_of(endpoint))


def test_the_secret_is_not_sent_to_an_endpoint_that_is_not_trusted(tmp_path):
    own = Identity("endpoint")
    with TokenEndpoint(
        "me", SECRET, identity=save(tmp_path / "e", own.key_pem() + own.pem)
    ) as endpoint:
        assert "CERTIFICATE_VERIFY_FAILED" in failure(client_of(endpoint))
        assert endpoint.forms == []


async def asynchronous():
    return "from-a-coroutine"


class WithMethod:
    async def token(self):
        return "from-a-method"


def broken():
    raise RuntimeError(SECRET)


RELEASE = threading.Event()


def hung():
    RELEASE.wait(60)
    return "late"


def provided_by(name):
    return credentials(**OAUTH, KAFKA_SASL_OAUTHBEARER_TOKEN_PROVIDER=f"{__name__}:{name}")


def test_a_provider_may_be_a_coroutine_or_a_class():
    assert token(provided_by("asynchronous")) == "from-a-coroutine"
    assert token(provided_by("WithMethod")) == "from-a-method"


def test_a_providers_failure_gives_its_place_and_not_its_text():
    assert f"raised RuntimeError at {__file__}:" in failure(provided_by("broken"))


def test_a_hung_provider_blocks_neither_the_loop_nor_the_next_try(monkeypatch):
    own = provided_by("hung")
    with monkeypatch.context() as patch:
        patch.setattr(credentials_module, "DEADLINE", 0.05)
        assert "no token or secret came" in failure(own)
    RELEASE.set()
    assert token(own) == "late"
