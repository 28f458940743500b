"""Amazon MSK and Google Managed Kafka: their properties, their tokens, and the recipes."""

import asyncio
import json
import re
import sys
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from sidecar.blueprint import load_pipeline, sidecar_environment
from sidecar.config import load_settings
from sidecar.config.login import OAuthClient, read_login
from sidecar.descriptor import to_json
from sidecar.kafka.client import oauth
from tests.support.certificates import Identity, save
from tests.support.clouds import (
    ACCOUNT,
    GCP_HANDLER,
    MARK,
    MSK_HANDLER,
    ROLE,
    Clouds,
    aws_key,
    decoded,
    iam_login,
)
from tests.unit.config.helpers import DESCRIPTOR, environment, load, problem, settings, warning
from tests.unit.config.test_credentials import credentials, failure, token

PAGE = Path(__file__).parents[3] / "docs" / "security.md"
RECIPES = re.findall(r"```properties\n(.*?)```", PAGE.read_text(), re.DOTALL)

JAAS = "KAFKA_SASL_JAAS_CONFIG"
HANDLER = "KAFKA_SASL_LOGIN_CALLBACK_HANDLER_CLASS"
PROVIDER = {"KAFKA_SASL_OAUTHBEARER_TOKEN_PROVIDER": "os:getcwd"}
OAUTH = {"KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT", "KAFKA_SASL_MECHANISM": "OAUTHBEARER"}
MSK = OAUTH | {
    "KAFKA_SASL_MECHANISM": "AWS_MSK_IAM",
    "BOOTSTRAP_SERVERS": "b-1.shop.abc.c2.kafka.eu-west-1.amazonaws.com:9098",
}
GCP = OAUTH | {HANDLER: GCP_HANDLER}
LIBRARIES = ("aws_msk_iam_sasl_signer", "botocore", "google.auth")

# The daemon, ended by any use of the network, and without the modules that its arguments name.
CHECK = """
import os, sys
uses = ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto")
sys.addaudithook(lambda event, _: event in uses and os._exit(99))
sys.modules.update(dict.fromkeys(sys.argv[1:]))
sys.argv[1:] = ["--check"]
from sidecar.__main__ import main
main()
"""


@pytest.fixture(autouse=True)
def clouds(tmp_path, monkeypatch):
    with Clouds(tmp_path) as clouds:
        export(monkeypatch, clouds.env)
        yield clouds


def export(monkeypatch, variables):
    for name, value in variables.items():
        if value is None:
            monkeypatch.delenv(name)
        else:
            monkeypatch.setenv(name, str(value))


def check(processes, variables, without=()):
    return processes.run([sys.executable, "-c", CHECK, *without], env=environment(**variables))


def sasl_of(port):
    return port.connection.security.sasl


def signer(credentials):
    """The access key and the region that an MSK token was signed for."""
    query = dict(parse_qsl(urlsplit(decoded(token(credentials))).query))
    key_id, _, region, *_ = query["X-Amz-Credential"].split("/")
    return key_id, region


def claims(credentials):
    return json.loads(decoded(token(credentials).split(".")[1]))


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda text: re.search("=(.*)", text)[1])
def test_each_recipe_passes_the_check_offline_with_no_warning(recipe, processes, tmp_path):
    authority = Identity("authority")
    client = Identity("app", authority)
    contents = {
        "ca.pem|ca.crt": authority.pem,
        "service.cert|user.crt": client.pem,
        "service.key|user.key": client.key_pem(),
        "sasl.jaas.config": f'ScramLoginModule required username="app" password="{MARK}";',
        "api-secret|connection-string": MARK,
    }
    for names, content in contents.items():
        for name in names.split("|"):
            save(tmp_path / name, content)
    file = save(tmp_path / "client", re.sub(r"/etc/kafka(/\w+(?=/))?", str(tmp_path), recipe))
    # A recipe that names no extra must work without them.
    without = () if "callback.handler" in recipe else LIBRARIES

    child = check(processes, {"CONNECTION_CONFIG_FILE": file, "BOOTSTRAP_SERVERS": None}, without)
    assert child.returncode == 0
    assert re.search("=(.*)", recipe)[1] in child.output
    assert ("tokens for" in child.output) == (not without)
    assert "warning:" not in child.output and MARK not in child.output


def test_every_service_has_a_recipe():
    sections = PAGE.read_text().partition("\n## Managed Kafka services")[2].split("\n### ")[1:]
    assert ["```properties" in section for section in sections] == [True] * 6


@pytest.mark.parametrize(("variables", "extra"), [(MSK, "msk"), (GCP, "gcp")])
def test_a_missing_extra_is_a_configuration_error(variables, extra, processes):
    child = check(processes, variables, without=LIBRARIES)
    assert child.returncode == 2
    assert f"pip install '.[{extra}]'" in child.output and f"EXTRAS=otel,{extra}" in child.output


def test_a_blueprint_keeps_the_handler_and_needs_no_extra_or_region(tmp_path, monkeypatch):
    for name in [*LIBRARIES, *sys.modules]:
        if name.startswith(LIBRARIES):
            monkeypatch.setitem(sys.modules, name, None)
    (tmp_path / "descriptors").mkdir()
    save(tmp_path / "descriptors" / "router.json", to_json(DESCRIPTOR))
    text = f"""
        blueprint.streamlets.router = cart-router
        blueprint.topics.carts {{
          consumers = [router.in]
          bootstrap.servers = "kafka:9098"
          connection-config {{
            security.protocol = SASL_SSL, sasl.mechanism = OAUTHBEARER
            sasl.login.callback.handler.class = {MSK_HANDLER}
          }}
        }}"""
    save(tmp_path / "shop.conf", text)
    variables = sidecar_environment(load_pipeline(tmp_path / "shop.conf"), "router")
    loaded, _ = load_settings(variables, descriptor=DESCRIPTOR, open_secrets=False)
    assert sasl_of(loaded.inlets[0]).service == "msk"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (MSK | {"BOOTSTRAP_SERVERS": "kafka:9098"}, "set AWS_REGION"),
        (MSK | {JAAS: iam_login(f'awsRoleSecretAccessKey="{MARK}"')}, "AccessKey is not supported"),
        (MSK | {JAAS: iam_login(f"{MARK}=x")}, "an option is not supported"),
        (MSK | {JAAS: iam_login(f"awsRoleExternalId={MARK}")}, "needs awsRoleArn"),
        (MSK | {JAAS: iam_login('awsRoleArn=""')}, "awsRoleArn is empty"),
        (MSK | {JAAS: iam_login("awsProfileName=a awsRoleArn=b")}, "keep one of"),
        (MSK | {JAAS: iam_login("awsProfileName=absent")}, "no such profile"),
        (MSK | PROVIDER, "a token comes from one place"),
        (MSK | {HANDLER: GCP_HANDLER}, "different services"),
        (GCP | {"KAFKA_SASL_CLIENT_CALLBACK_HANDLER_CLASS": MSK_HANDLER}, "different services"),
        (GCP | {JAAS: f"OAuthBearerLoginModule required clientSecret={MARK};"}, "no options"),
        (GCP | {JAAS: iam_login()}, "needs sasl.mechanism=AWS_MSK_IAM"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_shown(variables, words):
    message = problem(**variables)
    assert words in message and MARK not in message


def test_a_bad_credentials_file_is_a_configuration_error(tmp_path, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(save(tmp_path / "key", MARK)))
    save(tmp_path / "aws-credentials", MARK)
    assert problem(**GCP).endswith(": is not a JSON file of Google credentials")
    assert problem(**MSK) == "AWS's config or credentials file cannot be parsed"


@pytest.mark.parametrize("handler", [MSK_HANDLER, GCP_HANDLER, "com.example.Handler"])
@pytest.mark.parametrize("name", [HANDLER, f"INLET_IN_{HANDLER}"])
def test_a_provider_wins_over_a_handler(name, handler):
    login = "OAuthBearerLoginModule required awsDebugCreds=true;"
    loaded, [said] = load(**OAUTH, **PROVIDER, **{name: handler, JAAS: login})
    sasl = sasl_of(loaded.inlets[0])
    assert (sasl.token_provider, sasl.service) == ("os:getcwd", None)
    assert said.startswith(f"FLOW_{name}: has no effect")


def test_other_ways_to_authenticate_win_over_a_handler_too():
    password = {"KAFKA_SASL_USERNAME": "me", "KAFKA_SASL_PASSWORD": MARK}
    assert "has no effect" in warning(**GCP | password | {"KAFKA_SASL_MECHANISM": "PLAIN"})
    assert "has no effect" in warning(**GCP, KAFKA_SASL_OAUTHBEARER_TOKEN=MARK)
    options = 'oauth.token.endpoint.uri="https://a.invalid" clientId=me clientSecret=s'
    loaded = settings(**GCP, **{JAAS: f"OAuthBearerLoginModule required {options};"})
    assert isinstance(read_login(sasl_of(loaded.inlets[0])).source, OAuthClient)


def test_a_port_s_own_way_replaces_the_shared_one():
    own = {f"INLET_IN_{name}": value for name, value in MSK.items()}
    for shared in (OAUTH | PROVIDER, GCP):
        loaded = settings(**shared, **own)
        inlet, outlet = sasl_of(loaded.inlets[0]), sasl_of(loaded.outlets[0])
        assert (inlet.service, inlet.token_provider) == ("msk", None)
        assert outlet.service != "msk"
    loaded = settings(**MSK, INLET_IN_KAFKA_SASL_OAUTHBEARER_TOKEN=MARK)
    assert [sasl_of(port).service for port in (*loaded.inlets, *loaded.outlets)] == [None, "msk"]


@pytest.mark.parametrize(
    ("host", "region"),
    [
        ("b-1.us-east-2.abc.c2.kafka.eu-west-1.amazonaws.com", "eu-west-1"),
        ("boot-abc.c1.kafka-serverless.us-gov-west-1.amazonaws.com", "us-gov-west-1"),
        ("B-1.shop.abc.c2.kafka.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("kafka.eu-west-1.example.invalid", "ap-south-1"),
    ],
)
def test_the_region_is_the_host_name_s_or_else_the_variable_s(host, region, monkeypatch):
    export(monkeypatch, aws_key("KEY") | {"AWS_DEFAULT_REGION": "ap-south-1"})
    made = credentials(**MSK | {"BOOTSTRAP_SERVERS": host})
    assert signer(made) == ("KEY", region)
    assert asyncio.run(made.connection_arguments())["sasl_mechanism"] == "OAUTHBEARER"


def test_a_named_profile_wins_and_is_read_again_after_a_refusal(clouds, monkeypatch):
    export(monkeypatch, aws_key("KEY"))
    monkeypatch.setattr(oauth, "_PAUSE", 0)
    clouds.aws_profile("shop", "OLD")
    made = credentials(**MSK, **{JAAS: iam_login("awsProfileName=shop")})
    assert signer(made)[0] == "OLD"
    clouds.aws_profile("shop", "NEW")
    assert signer(made)[0] == "OLD"
    made.refused()
    assert signer(made)[0] == "NEW"


def test_a_role_is_assumed_once_with_its_options(clouds, monkeypatch):
    export(monkeypatch, aws_key("KEY"))
    options = f'awsRoleArn="{ROLE}" awsRoleSessionName=me awsRoleExternalId=id'
    made = credentials(**MSK, **{JAAS: iam_login(f"{options} awsStsRegion=us-east-2")})
    assert signer(made) == signer(made) == ("ROLE", "eu-west-1")
    [form] = clouds.forms
    assert (form["RoleArn"], form["RoleSessionName"], form["ExternalId"]) == (ROLE, "me", "id")
    assert re.search(r"Credential=KEY/\d+/us-east-2/sts/", form["authorization"])


def test_google_s_token_wraps_an_access_token_and_is_reused(clouds, monkeypatch):
    export(monkeypatch, clouds.service_account())
    made = credentials(**GCP)
    header, _, access_token = map(decoded, token(made).split("."))
    assert json.loads(header) == {"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"}
    assert access_token == f"{MARK}-{ACCOUNT}"
    assert claims(made)["sub"] == ACCOUNT
    assert claims(made)["exp"] == pytest.approx(time.time() + 3600, abs=120)
    assert len(clouds.forms) == 1


def test_a_federated_identity_must_name_its_principal(clouds, monkeypatch):
    export(monkeypatch, clouds.federated_identity())
    made = credentials(**GCP)
    assert "GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL" in failure(made)
    monkeypatch.setenv("GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL", "someone")
    assert claims(made)["sub"] == "someone"


def test_missing_or_refused_credentials_are_named_without_secrets(clouds, monkeypatch):
    assert "found no AWS credentials" in failure(credentials(**MSK))
    assert "no usable Application Default Credentials" in failure(credentials(**GCP))
    export(monkeypatch, aws_key("KEY") | clouds.service_account())
    clouds.refusing = True
    role = {JAAS: iam_login(f'awsRoleArn="{ROLE}"')}
    assert "AssumeRole (AccessDenied)" in failure(credentials(**MSK, **role))
    assert "invalid_grant" in failure(credentials(**GCP))
