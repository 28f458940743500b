"""The daemon against a real broker with a listener for each way of signing in, and ACLs.

Security is set port by port, so one daemon tries many ways at once. Every password holds MARK.
"""

import contextlib
import sys

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from cryptography import x509

from sidecar.config.variables import port_variable, property_variable
from sidecar.local.kafka import Cluster, Listener
from tests.support.certificates import Identity, save
from tests.support.kafka import Kafka, require_real_kafka
from tests.support.oauth import TokenEndpoint, unsigned_token
from tests.support.pipeline import Stage
from tests.support.wait import wait_until

pytestmark = pytest.mark.xdist_group("secured")

MARK = "hunter2"
PASSWORD = f"{MARK}-right"
# JAAS and HTTP must both quote this one.
ODD_PASSWORD = f'{MARK} "é\\;=+%'
MODULES = "org.apache.kafka.common.security"
AUTHORITY = Identity("authority")
CLIENT = Identity("app", AUTHORITY)
VALUES = [b"one", b"two", b"three"]

LISTENERS = {
    "TLS": "SSL",
    "MISNAMED": "SSL",
    "MUTUAL": "SSL",
    "PLAIN": "SASL_SSL",
    "SCRAM": "SASL_SSL",
    "OAUTH": "SASL_SSL",
    "BRIEF": "SASL_PLAINTEXT",
}

STREAMLET = """
import sys
from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve

def process(self, batch):
    return [getattr(self, f"{batch.inlet}-out").emit(record) for record in batch]

ports = {name: JsonInlet(name, schema_name="s") for name in sys.argv[1:]}
ports |= {f"{name}-out": JsonOutlet(f"{name}-out", schema_name="s") for name in sys.argv[1:]}
serve(type("Forward", (Streamlet,), {"name": "forward", "process": process, **ports})())
"""


def jaas(module, **options):
    quoted = {k: v.replace("\\", "\\\\").replace('"', '\\"') for k, v in options.items()}
    return f"{MODULES}.{module} required " + " ".join(f'{k}="{v}"' for k, v in quoted.items()) + ";"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    require_real_kafka()
    folder = tmp_path_factory.mktemp("broker")
    own = Identity("broker", AUTHORITY)
    misnamed = Identity("broker", AUTHORITY, host=x509.DNSName("elsewhere.invalid"))
    plain = jaas("plain.PlainLoginModule", user_app=ODD_PASSWORD, user_guest=PASSWORD)
    scram = jaas("scram.ScramLoginModule")
    oauth = jaas("oauthbearer.OAuthBearerLoginModule", unsecuredLoginStringClaim_sub="broker")
    by_listener = {
        "misnamed.ssl.keystore.location": save(folder / "b", misnamed.key_pem() + misnamed.pem),
        "mutual.ssl.client.auth": "required",
        "plain.sasl.enabled.mechanisms": "PLAIN",
        "plain.plain.sasl.jaas.config": plain,
        "scram.sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
        "scram.scram-sha-256.sasl.jaas.config": scram,
        "scram.scram-sha-512.sasl.jaas.config": scram,
        "oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
        "oauth.oauthbearer.sasl.jaas.config": oauth,
        "brief.sasl.enabled.mechanisms": "OAUTHBEARER",
        "brief.oauthbearer.sasl.jaas.config": oauth,
        "brief.oauthbearer.connections.max.reauth.ms": 1000,
    }
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": save(folder / "a", own.key_pem() + own.pem),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": save(folder / "authority", AUTHORITY.pem),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:app;User:CN=app",
        "num.network.threads": 1,
        **{f"listener.name.{name}": value for name, value in by_listener.items()},
    }
    users = [f"--add-scram=SCRAM-SHA-{n}=[name=app,password={PASSWORD}]" for n in (256, 512)]
    listeners = [Listener(name, protocol) for name, protocol in LISTENERS.items()]
    with Cluster(listeners=listeners, properties=properties, format_arguments=users) as cluster:
        kafka = Kafka(cluster.bootstrap_servers)
        wait_until(lambda: serves_groups(kafka), "the group coordinator to load")
        yield cluster, kafka


def serves_groups(kafka):
    # Asked by a consumer: librdkafka's admin client crashes on the answer "not coordinator".
    with contextlib.closing(Consumer({**kafka.config, "group.id": "any"})) as consumer:
        try:
            return consumer.committed([TopicPartition("any", 0)], timeout=5)
        except KafkaException:
            return False


class Secured:
    """A daemon that forwards from each inlet to an outlet that signs in the same way."""

    def __init__(self, cluster, kafka, processes, folder):
        self.cluster, self.kafka, self.processes, self.folder = cluster, kafka, processes, folder
        self.authority = self.file("authority.pem", AUTHORITY.pem)
        self.secrets = [MARK, CLIENT.key_pem().splitlines()[1]]

    def file(self, name, content):
        return save(self.folder / name, content)

    def token(self, lifetime=3600):
        self.secrets.append(unsigned_token("app", lifetime))
        return self.secrets[-1]

    def start(self, ways, inlets_only=(), **env):
        """`ways` gives each inlet's listener and Kafka properties, which its outlet shares."""
        outlets = {f"{name}-out": 1 for name in ways}
        self.stage = Stage(self.kafka, self.processes, self.folder, dict.fromkeys(ways, 1), outlets)
        for name, (listener, properties) in ways.items():
            properties = {"security.protocol": LISTENERS[listener], **properties}
            ports = [("inlet", name), ("outlet", f"{name}-out")]
            for side, port in ports[:1] if name in inlets_only else ports:
                address = self.cluster.addresses(listener)
                env[port_variable(side, port, "bootstrap-servers")] = address
                env |= {property_variable(k, side, port): v for k, v in properties.items()}
            self.stage.send(VALUES, name)
        self.stage.start_streamlet([sys.executable, "-c", STREAMLET, *ways])
        self.sidecar = self.stage.start_sidecar(
            FLOW_KAFKA_SSL_TRUSTSTORE_LOCATION=self.authority, FLOW_LOG_LEVEL="debug", **env
        )

    def assert_forwarded(self, name, values=VALUES):
        self.stage.wait_until_committed({0: len(values)}, name)
        assert [record.value for record in self.stage.read(f"{name}-out")] == values, name

    def assert_untouched(self, name):
        assert self.stage.committed(name).get(0, 0) == 0
        assert self.kafka.end_offsets(self.stage.topics[f"{name}-out"]) == {0: 0}

    def wait_for_report(self, *words):
        """One reason in /status, for not being ready or for a stall, has all these words."""

        def reasons():
            status = self.sidecar.status()
            stalls = [each["stall"] for each in status["partitions"]]
            return status["not_ready"] + [stall["error"] for stall in stalls if stall]

        wait_until(
            lambda: any(all(word in reason for word in words) for reason in reasons()),
            lambda: f"{words} in {reasons()}",
        )
        self.assert_no_secret_shown()

    def assert_no_secret_shown(self):
        pages = [self.sidecar.get(path)[1] for path in ("/status", "/readyz", "/metrics")]
        shown = "\n".join([*pages, self.sidecar.child.output])
        assert [secret for secret in self.secrets if secret in shown] == []


@pytest.fixture
def secured(broker, processes, tmp_path):
    return Secured(*broker, processes, tmp_path)


@pytest.fixture
def endpoint(tmp_path):
    own = Identity("endpoint", AUTHORITY)
    identity = save(tmp_path / "endpoint.pem", own.key_pem() + own.pem)
    with TokenEndpoint("app", ODD_PASSWORD, identity=identity) as endpoint:
        yield endpoint


def client_credentials(secured, endpoint, secret=ODD_PASSWORD):
    login = jaas("oauthbearer.OAuthBearerLoginModule", clientId="app", clientSecret=secret)
    return {
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.token.endpoint.url": endpoint.url,
        "sasl.jaas.config.file": secured.file("oauth.jaas", login),
        "https.ca.location": secured.authority,
    }


def test_records_flow_through_every_way_of_signing_in(secured, endpoint):
    file = secured.file
    file("signer.py", f"def sign():\n    return {secured.token()!r}, 0\n")
    scram = {"sasl.username": "app", "sasl.password.file": file("password", f"{PASSWORD}\r\n")}
    oauth = {"sasl.mechanism": "OAUTHBEARER"}
    plain = jaas("plain.PlainLoginModule", username="app", password=ODD_PASSWORD)
    pem = {
        "ssl.keystore.certificate.chain": CLIENT.pem.replace("\n", " "),
        "ssl.keystore.key": CLIENT.key_pem(PASSWORD),
        "ssl.key.password": PASSWORD,
    }
    pkcs12 = {
        "ssl.keystore.location": file("client.p12", CLIENT.keystore(PASSWORD)),
        "ssl.keystore.password": PASSWORD,
        "ssl.truststore.location": file("trust.p12", AUTHORITY.truststore(PASSWORD)),
        "ssl.truststore.password": PASSWORD,
    }
    ways = {
        "tls": ("TLS", {}),
        "any-name": ("MISNAMED", {"ssl.endpoint.identification.algorithm": ""}),
        "pem": ("MUTUAL", pem),
        "pkcs12": ("MUTUAL", pkcs12),
        "plain": ("PLAIN", {"sasl.mechanism": "PLAIN", "sasl.jaas.config": plain}),
        "scram-256": ("SCRAM", {"sasl.mechanism": "SCRAM-SHA-256", **scram}),
        "scram-512": ("SCRAM", {"sasl.mechanism": "SCRAM-SHA-512", **scram}),
        "client": ("OAUTH", client_credentials(secured, endpoint)),
        "file": ("OAUTH", {**oauth, "sasl.oauthbearer.token.file": file("t", secured.token())}),
        "provider": ("OAUTH", {**oauth, "sasl.oauthbearer.token.provider": "signer:sign"}),
    }
    secured.start(ways, PYTHONPATH=secured.folder)

    for name in ways:
        secured.assert_forwarded(name)
    secured.sidecar.wait_until_ready()
    secured.secrets += endpoint.issued
    secured.assert_no_secret_shown()
    assert secured.sidecar.child.stop() == 0


def test_each_bad_credential_is_named_and_a_rotated_file_cures_it(secured, endpoint):
    file, wrong = secured.file, f"{MARK}-wrong"
    stranger = Identity("another authority")
    outsider = Identity("app", stranger)

    def password(mechanism):
        path = file(mechanism, wrong)
        return {"sasl.mechanism": mechanism, "sasl.username": "app", "sasl.password.file": path}

    expired = {"sasl.oauthbearer.token.file": file("token", secured.token(lifetime=-60))}
    ways = {
        "plain": ("PLAIN", password("PLAIN")),
        "scram": ("SCRAM", password("SCRAM-SHA-512")),
        "token": ("OAUTH", {"sasl.mechanism": "OAUTHBEARER", **expired}),
        "client": ("OAUTH", client_credentials(secured, endpoint, wrong)),
        "trust": ("TLS", {"ssl.truststore.location": file("trust", stranger.pem)}),
        "mutual": ("MUTUAL", {"ssl.keystore.location": file("own", outsider.keystore(None))}),
        "host": ("MISNAMED", {}),
        "nameless": ("MUTUAL", {}),
        "mechanism": ("PLAIN", password("SCRAM-SHA-256")),
        "no-sasl": ("TLS", {"security.protocol": "SASL_SSL", **password("PLAIN")}),
    }
    # No file cures these. Their outlets must work, as no inlet is read until every outlet does.
    incurable = {"host", "nameless", "mechanism", "no-sasl"}
    secured.start(ways, inlets_only=incurable)

    for name, words in {
        "plain": ("authentication failed", "Invalid username or password"),
        "scram": ("authentication failed", "invalid credentials"),
        "token": ("authentication failed", "invalid_token"),
        "client": ("token endpoint", "invalid_client"),
        "trust": ("certificate", "not trusted", "ssl.truststore.location"),
        "mutual": ("client certificate",),
        "nameless": ("client certificate",),
        "host": ("certificate", "another host name"),
        "mechanism": ("authentication failed", "sasl.mechanism"),
        "no-sasl": ("authentication failed", "security.protocol"),
    }.items():
        secured.wait_for_report(f"inlet {name}", *words)
    for name in ways:
        secured.assert_untouched(name)

    file("PLAIN", ODD_PASSWORD)
    file("SCRAM-SHA-512", PASSWORD)
    file("token", secured.token())
    client_credentials(secured, endpoint)
    file("trust", AUTHORITY.pem)
    file("own", CLIENT.key_pem() + CLIENT.pem)
    for name in ways.keys() - incurable:
        secured.assert_forwarded(name)
    for name in incurable:
        secured.assert_untouched(name)
    secured.assert_no_secret_shown()


def test_each_missing_acl_is_named_and_granting_it_cures_it(secured):
    guest = {"sasl.mechanism": "PLAIN", "sasl.username": "guest", "sasl.password": PASSWORD}
    lacking = ("group", "read", "write")
    secured.start(dict.fromkeys(lacking, ("PLAIN", guest)))
    topics = secured.stage.topics

    def grant(name, *, without=None):
        needs = {
            "describe-in": (ResourceType.TOPIC, topics[name], AclOperation.DESCRIBE),
            "describe-out": (ResourceType.TOPIC, topics[f"{name}-out"], AclOperation.DESCRIBE),
            "group": (ResourceType.GROUP, secured.stage.group(name), AclOperation.READ),
            "read": (ResourceType.TOPIC, topics[name], AclOperation.READ),
            "write": (ResourceType.TOPIC, topics[f"{name}-out"], AclOperation.WRITE),
        }
        literal, allow = ResourcePatternType.LITERAL, AclPermissionType.ALLOW
        bindings = [
            AclBinding(kind, resource, literal, "User:guest", "*", operation, allow)
            for need, (kind, resource, operation) in needs.items()
            if need != without
        ]
        for created in secured.kafka.admin.create_acls(bindings).values():
            created.result(60)

    secured.wait_for_report("inlet read", "ACL for the topic", topics["read"])
    for name in lacking:
        grant(name, without=name)
    secured.wait_for_report("ACL for the group", secured.stage.group("group"))
    secured.wait_for_report("ACL for the topic", topics["read"], secured.stage.group("read"))
    secured.wait_for_report("ACL for the topic", topics["write-out"], "cannot write")

    for name in lacking:
        secured.assert_untouched(name)
        grant(name)
    for name in lacking:
        secured.assert_forwarded(name)
    secured.sidecar.wait_until_ready()


def test_expired_sessions_carry_on_with_fresh_tokens(secured, endpoint):
    endpoint.lifetime = 2
    secured.start({"in": ("BRIEF", client_credentials(secured, endpoint))})
    secured.assert_forwarded("in")
    values, issued = list(VALUES), len(endpoint.issued)

    def outlived_the_first_tokens():
        values.append(b"%d" % len(values))
        secured.stage.send(values[-1:])
        secured.stage.wait_until_committed({0: len(values)})
        return len(endpoint.issued) >= issued + 4

    wait_until(outlived_the_first_tokens, "the broker to end sessions, and new tokens to be used")
    secured.assert_forwarded("in", values)
    secured.secrets += endpoint.issued
    secured.assert_no_secret_shown()
