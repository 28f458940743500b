import os
import shlex
import shutil
import subprocess
import tempfile

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from sidecar.config import describe, is_secret
from sidecar.config.java import parse_jaas
from sidecar.config.login import Password, read_login
from sidecar.config.stores import tls_context
from tests.support.certificates import Identity, save
from tests.support.kafka import skip_or_fail
from tests.unit.config.helpers import DESCRIPTOR, load, problem, settings, warning

SECRET = "hunter2"
AUTHORITY = Identity("authority")
CLIENT = Identity("client", AUTHORITY)
MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
JAAS = f'{MODULE} required username="me" password="{SECRET}";'
TRUST = {"KAFKA_SSL_TRUSTSTORE_CERTIFICATES": AUTHORITY.pem}
SSL = {"KAFKA_SECURITY_PROTOCOL": "SSL"}
PLAIN = {"KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT", "KAFKA_SASL_MECHANISM": "PLAIN"}
OAUTH = PLAIN | {"KAFKA_SASL_MECHANISM": "OAUTHBEARER"}


def security(**variables):
    return settings(**variables).inlets[0].connection.security


def trusted(**variables):
    return tls_context(security(**SSL, **variables).tls).get_ca_certs(binary_form=True)


def test_jaas_options_are_read_as_java_reads_them():
    expected = ("a.Module", {"username": "me", "password": 'a "b"; \\ //=é'})
    options = r'''username=me password = "a \"b\"; \\ //=é"'''
    assert parse_jaas(f"a.Module required {options};") == expected
    assert parse_jaas(f"a.Module Required \\\n /* why */ {options}") == expected
    assert (
        parse_jaas(f"// a file\nKafkaClient {{\n a.Module required\n {options};\n}};") == expected
    )


@pytest.mark.parametrize(
    "text", [JAAS[:-2], JAAS + JAAS, SECRET, JAAS.replace("required", ""), f"{SECRET} required;"]
)
def test_bad_jaas_is_refused_without_being_quoted(text):
    message = problem(**PLAIN, KAFKA_SASL_JAAS_CONFIG=text)
    assert message.startswith("FLOW_KAFKA_SASL_JAAS_CONFIG: ") and SECRET not in message


def test_a_ports_own_login_replaces_the_shared_one():
    shared = {"KAFKA_SASL_USERNAME": "all", "KAFKA_SASL_PASSWORD": "shared\n"}
    loaded = settings(**PLAIN, **shared, INLET_IN_KAFKA_SASL_JAAS_CONFIG=JAAS)
    assert read_login(loaded.inlets[0].connection.security.sasl) == Password("me", SECRET)
    assert read_login(loaded.outlets[0].connection.security.sasl) == Password("all", "shared")
    assert security(**PLAIN, **shared, INLET_IN_KAFKA_SECURITY_PROTOCOL="PLAINTEXT").sasl is None


def test_a_secret_in_a_properties_file_is_read_again(tmp_path):
    path = save(tmp_path / "client.properties", f"sasl.jaas.config={JAAS}")
    sasl = security(**PLAIN, CONNECTION_CONFIG_FILE=path).sasl
    save(tmp_path / "client.properties", f"sasl.jaas.config={JAAS.replace(SECRET, 'new')}")
    assert read_login(sasl) == Password("me", "new")


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT"}, "needs sasl.mechanism"),
        (PLAIN | {"KAFKA_SASL_MECHANISM": "GSSAPI"}, "or OAUTHBEARER, not 'GSSAPI'"),
        (PLAIN | {"KAFKA_SASL_USERNAME": "me"}, "PLAIN needs sasl.password"),
        (PLAIN | {"KAFKA_SASL_JAAS_CONFIG_FILE": SECRET}, "CONFIG_FILE: no such file"),
        (PLAIN | {"KAFKA_SASL_JAAS_CONFIG_FILE": "/no/such"}, "/no/such: no such file"),
        (OAUTH, "OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url"),
        (OAUTH | {"KAFKA_SASL_OAUTHBEARER_TOKEN": f"Bearer {SECRET}"}, "a bearer token, alone"),
        (OAUTH | {"KAFKA_SASL_OAUTHBEARER_TOKEN_PROVIDER": "no_such:f"}, "cannot import no_such:f"),
        (
            OAUTH | {"KAFKA_SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL": f"https://a:{SECRET}@b.invalid"},
            "no user name",
        ),
        (
            OAUTH
            | {
                "KAFKA_SASL_OAUTHBEARER_TOKEN": SECRET,
                "KAFKA_SASL_OAUTHBEARER_TOKEN_PROVIDER": "os:getcwd",
            },
            "keep one",
        ),
        ({"BOOTSTRAP_SERVERS": f"me:{SECRET}@kafka:9092"}, "must be host:port"),
        ({"CONNECTION_CONFIG": f"linger.ms=1 sasl.password={SECRET}"}, "on its own line"),
        ({"CONNECTION_CONFIG": f"sasl.password=\\u{SECRET}"}, "four hexadecimal digits"),
        (SSL | {"KAFKA_SSL_TRUSTSTORE_CERTIFICATES": SECRET}, "holds no certificate"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_shown(variables, words):
    message = problem(**variables)
    assert words in message and SECRET not in message


def test_stray_lines_of_properties_text_are_not_shown():
    assert SECRET not in warning(CONNECTION_CONFIG=f"{SECRET}\n{SECRET}= x\n{SECRET}.b\n")


def test_no_secret_is_in_a_repr_or_the_description(tmp_path):
    loaded, _ = load(
        descriptor=DESCRIPTOR,
        **OAUTH | TRUST | {"KAFKA_SECURITY_PROTOCOL": "SASL_SSL"},
        PARAM_API_KEY=SECRET,
        PARAM_MAX_TOTAL=4321,
        KAFKA_SSL_KEYSTORE_LOCATION=save(tmp_path / "own.p12", CLIENT.keystore(SECRET)),
        KAFKA_SSL_KEYSTORE_PASSWORD=SECRET,
        KAFKA_SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL=f"https://login.invalid/token?key={SECRET}",
        KAFKA_SASL_OAUTHBEARER_CLIENT_ID="me",
        KAFKA_SASL_OAUTHBEARER_CLIENT_SECRET_FILE=save(tmp_path / "secret", SECRET),
        KAFKA_SASL_OAUTHBEARER_EXTENSIONS=f"pool={SECRET}",
    )
    shown = describe(loaded)
    assert SECRET not in shown + repr(loaded)
    assert SECRET not in repr(read_login(loaded.inlets[0].connection.security.sasl))
    for fact in ("SASL_SSL", "4321", f"(from {tmp_path}/own.p12)", "https://login.invalid/token"):
        assert fact in shown
    assert is_secret("sasl.jaas.config") and is_secret("basic.auth.user.info")
    assert not is_secret("sasl.password.file") and not is_secret("ssl.truststore.certificates")


def test_every_form_of_truststore(tmp_path):
    der = AUTHORITY.certificate.public_bytes(Encoding.DER)
    for line_break in ("\n", "\r\n", " ", "\\n", ""):
        pem = AUTHORITY.pem.replace("\n", line_break)
        assert trusted(KAFKA_SSL_TRUSTSTORE_CERTIFICATES=pem) == [der]
    for content in (der, AUTHORITY.truststore(SECRET), f"Café\n{AUTHORITY.pem}".encode("utf-16")):
        path = save(tmp_path / "store", content)
        assert trusted(KAFKA_SSL_CA_LOCATION=path, KAFKA_SSL_TRUSTSTORE_PASSWORD=SECRET) == [der]


def test_turning_off_the_host_name_check_is_a_warning():
    assert tls_context(security(**SSL, **TRUST).tls).check_hostname
    assert "not checked" in warning(**SSL, **TRUST, KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM="")


def test_a_bad_identity_says_what_is_wrong_with_it(tmp_path):
    expired = Identity("old", AUTHORITY, days=-1)
    older_encryption = CLIENT.key_pem(SECRET, PrivateFormat.TraditionalOpenSSL)
    for content, password, words in [
        (CLIENT.keystore(SECRET), "wrong", "FLOW_KAFKA_SSL_KEY_PASSWORD does not open it"),
        (CLIENT.keystore(SECRET), None, "needs ssl.keystore.password"),
        (CLIENT.pem + older_encryption, "wrong", "does not decrypt its key"),
        (CLIENT.pem + CLIENT.key_pem(SECRET), None, "set ssl.key.password"),
        (CLIENT.pem + AUTHORITY.key_pem(), None, "does not belong to the private key"),
        (CLIENT.pem, None, "holds no private key"),
        (CLIENT.pem.replace("M", "!") + CLIENT.key_pem(), None, "damaged certificate"),
        (expired.pem + expired.key_pem(), None, "expired on"),
    ]:
        path = save(tmp_path / "own", content)
        variables = {"KAFKA_SSL_KEYSTORE_LOCATION": path, "KAFKA_SSL_KEY_PASSWORD": password}
        assert words in problem(**SSL, **TRUST, **variables)


@pytest.mark.parametrize("in_memory", [True, False])
def test_no_key_is_left_on_disk(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if not in_memory:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    assert security(
        **SSL | TRUST,
        KAFKA_SSL_KEYSTORE_CERTIFICATE_CHAIN=CLIENT.pem,
        KAFKA_SSL_KEYSTORE_KEY=CLIENT.key_pem(SECRET, PrivateFormat.TraditionalOpenSSL),
        KAFKA_SSL_KEY_PASSWORD=SECRET,
    ).tls.key
    assert list(tmp_path.iterdir()) == []


def test_a_jks_store_is_refused_with_a_command_that_converts_it(tmp_path):
    if not shutil.which("keytool"):
        skip_or_fail("needs Java's keytool")

    def run(*command):
        subprocess.run([*command, "-J-XX:TieredStopAtLevel=1"], check=True, capture_output=True)

    store, pem = tmp_path / "my trust.jks", save(tmp_path / "authority.pem", AUTHORITY.pem)
    run(
        "keytool",
        "-importcert",
        "-noprompt",
        "-storetype",
        "JKS",
        "-storepass",
        SECRET,
        "-file",
        pem,
        "-keystore",
        store,
    )
    command = problem(**SSL, KAFKA_SSL_TRUSTSTORE_LOCATION=store).split("convert it with: ")[1]
    run(*shlex.split(command), "-srcstorepass", SECRET, "-deststorepass", SECRET)
    assert trusted(
        KAFKA_SSL_TRUSTSTORE_LOCATION=store.with_suffix(".p12"),
        KAFKA_SSL_TRUSTSTORE_PASSWORD=SECRET,
    ) == [AUTHORITY.certificate.public_bytes(Encoding.DER)]
