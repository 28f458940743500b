"""The daemon against a real broker that validates Amazon MSK's and Google's tokens."""

import os
import subprocess
from pathlib import Path

import pytest

from sidecar.local.kafka import Cluster, Listener, classpath, java
from tests.integration.test_secured import AUTHORITY, Secured, jaas, serves_groups
from tests.support.certificates import Identity, save
from tests.support.clouds import (
    ACCOUNT,
    GCP_HANDLER,
    MARK,
    MSK_HANDLER,
    ROLE,
    Clouds,
    aws_key,
    iam_login,
)
from tests.support.kafka import Kafka, require_real_kafka, skip_or_fail
from tests.support.wait import wait_until

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("managed")]

VALIDATOR = Path(__file__).parents[1] / "interop" / "java" / "ManagedValidator.java"
PRINCIPALS = ("ANONYMOUS", "DEFAULT", "PROFILE", "ROLE", ACCOUNT)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    require_real_kafka()
    javac = Path(java()).resolve().with_name("javac")
    if not javac.exists():
        skip_or_fail("needs a JDK, to compile the broker's validator")
    folder = tmp_path_factory.mktemp("broker")
    subprocess.run([javac, "-proc:none", "-cp", classpath(), "-d", folder, VALIDATOR], check=True)
    own = Identity("broker", AUTHORITY)
    login = jaas("oauthbearer.OAuthBearerLoginModule", unsecuredLoginStringClaim_sub="broker")
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": save(folder / "broker.pem", own.key_pem() + own.pem),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": ";".join(f"User:{name}" for name in PRINCIPALS),
        "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.oauth.oauthbearer.sasl.jaas.config": login,
        "listener.name.oauth.oauthbearer.sasl.server.callback.handler.class": VALIDATOR.stem,
    }
    with_validator = f"{classpath()}{os.pathsep}{folder}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sidecar.local.kafka.cluster.classpath", lambda *_, **__: with_validator)
        with Cluster(listeners=[Listener("OAUTH", "SASL_SSL")], properties=properties) as cluster:
            patch.undo()
            kafka = Kafka(cluster.bootstrap_servers)
            wait_until(lambda: serves_groups(kafka), "the group coordinator to load")
            yield cluster, kafka


@pytest.fixture
def secured(broker, processes, tmp_path):
    return Secured(*broker, processes, tmp_path)


@pytest.fixture
def clouds(tmp_path):
    with Clouds(tmp_path) as clouds:
        clouds.env |= aws_key("DEFAULT") | clouds.service_account() | {"AWS_REGION": "eu-west-1"}
        yield clouds


def iam(options=""):
    return "OAUTH", {"sasl.mechanism": "AWS_MSK_IAM", "sasl.jaas.config": iam_login(options)}


def handler(name):
    return "OAUTH", {"sasl.mechanism": "OAUTHBEARER", "sasl.login.callback.handler.class": name}


def test_records_flow_with_each_service_s_tokens(secured, clouds):
    clouds.aws_profile("shop", "PROFILE")
    ways = {
        "iam": iam(),
        "profile": iam("awsProfileName=shop"),
        "role": iam(f'awsRoleArn="{ROLE}"'),
        "bearer": handler(MSK_HANDLER),
        "google": handler(GCP_HANDLER),
    }
    secured.start(ways, **clouds.env)

    for name in ways:
        secured.assert_forwarded(name)
    secured.assert_no_secret_shown()
    assert secured.sidecar.child.stop() == 0


def test_each_refusal_is_named_and_is_cured_without_a_restart(secured, clouds):
    clouds.aws_profile("shop", "PROFILE", secret=f"{MARK}-wrong")
    clouds.refusing = True
    ways = {
        "profile": iam("awsProfileName=shop"),
        "role": iam(f'awsRoleArn="{ROLE}"'),
        "google": handler(GCP_HANDLER),
    }
    secured.start(ways, **clouds.env)

    secured.wait_for_report("inlet profile", "authentication failed", "invalid_token")
    secured.wait_for_report("inlet role", "Amazon MSK", "AssumeRole (AccessDenied)")
    secured.wait_for_report("inlet google", "Google Managed Kafka", "invalid_grant")
    for name in ways:
        secured.assert_untouched(name)

    clouds.aws_profile("shop", "PROFILE")
    clouds.refusing = False
    for name in ways:
        secured.assert_forwarded(name)
    secured.assert_no_secret_shown()
