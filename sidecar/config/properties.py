"""Kafka's client properties: those that have an effect here, and those that are refused."""

import re

from sidecar.config import kinds
from sidecar.config.kinds import LOCATION, MILLISECONDS, SECRET, Kind
from sidecar.config.options import Option, by_spelling
from sidecar.config.variables import Side, spelling

_STORE_TYPE = kinds.choice("PEM", "PKCS12", "JKS")
_FALSE = kinds.one_of({"false": False})
_UNSET = kinds.matching("", "unset")

# fmt: off
TUNING = (
    Option("request.timeout.ms", MILLISECONDS, "The deadline of one request.",
           sets="request_timeout"),
    Option("metadata.max.age.ms", MILLISECONDS, "How soon new partitions are noticed.",
           sets="metadata_max_age"),
    Option("retry.backoff.ms", MILLISECONDS, "The first backoff after a retriable error.",
           sets="retry_backoff"),
    Option("allow.auto.create.topics", kinds.BOOLEAN, "Let the broker create a missing topic."),
    Option("auto.offset.reset", kinds.choice("earliest", "latest"),
           "Where a new group starts: `earliest` or `latest`.", side="inlet"),
    Option("isolation.level", kinds.one_of({"read_committed": True, "read_uncommitted": False}),
           "`read_uncommitted` also delivers open and aborted transactions.",
           sets="read_committed", side="inlet"),
    Option("group.instance.id", kinds.KAFKA_NAME,
           "Static membership. It must differ between replicas.", "none", side="inlet"),
    Option("client.rack", kinds.TEXT,
           "This pod's zone, to fetch from a follower there.", "none", side="inlet"),
    Option("session.timeout.ms", MILLISECONDS, "How long a dead sidecar keeps its partitions.",
           sets="session_timeout", side="inlet"),
    Option("heartbeat.interval.ms", MILLISECONDS, "How soon a rebalance is noticed.",
           sets="heartbeat_interval", side="inlet"),
    Option("max.poll.interval.ms", MILLISECONDS,
           "How long a rebalance waits for a member. A slow or stalled batch does not count "
           "against it.", sets="rebalance_timeout", side="inlet"),
    Option("fetch.max.wait.ms", MILLISECONDS, "How long a broker holds an empty fetch.",
           sets="fetch_max_wait", side="inlet", aliases=("fetch.wait.max.ms",)),
    Option("fetch.max.bytes", kinds.size(1), "The most that one fetch asks for.", side="inlet"),
    Option("compression.type", kinds.choice("none", "gzip", "snappy", "lz4", "zstd"),
           "`none`, `gzip`, `snappy`, `lz4` or `zstd`.",
           sets="compression", side="outlet", aliases=("compression.codec",)),
    Option("max.request.size", kinds.size(1024), "The largest whole produce request.",
           "the topic's `max.message.bytes`", sets="max_request_bytes", side="outlet"),
)

# Other names for a port's own settings.
SYNONYMS = (
    Option("bootstrap.servers", kinds.SERVERS, ""),
    Option("client.id", kinds.TEXT, ""),
    Option("group.id", kinds.TEXT, "", sets="group", side="inlet"),
    Option("flow.batch.max-records", kinds.COUNT, "", sets="batch_max_records", side="inlet"),
    Option("flow.batch.max-bytes", kinds.size(1), "", sets="batch_max_bytes", side="inlet"),
)

PROTOCOL = Option(
    "security.protocol", kinds.choice("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.", "`PLAINTEXT`")

TLS = (
    Option("ssl.truststore.location", LOCATION, "The authorities to trust: PEM or PKCS#12.",
           "the system's", sets="truststore", aliases=("ssl.ca.location",)),
    Option("ssl.truststore.certificates", SECRET, "The same, as PEM text.",
           sets="truststore", aliases=("ssl.ca.pem",)),
    Option("ssl.truststore.password", SECRET, "Opens a PKCS#12 truststore.",
           sets="truststore_password"),
    Option("ssl.keystore.location", LOCATION,
           "The client's certificate chain and its key: PEM or PKCS#12.",
           sets="keystore", aliases=("ssl.certificate.location",)),
    Option("ssl.keystore.certificate.chain", SECRET, "The chain, as PEM text.",
           sets="keystore", aliases=("ssl.certificate.pem",)),
    Option("ssl.keystore.password", SECRET, "Opens a PKCS#12 keystore.", sets="keystore_password"),
    Option("ssl.key.location", LOCATION, "The key, when it is in a PEM file of its own.",
           sets="key"),
    Option("ssl.keystore.key", SECRET, "The key, as PEM text.",
           sets="key", aliases=("ssl.key.pem",)),
    Option("ssl.key.password", SECRET, "Decrypts the key.", sets="key_password"),
    Option("ssl.truststore.type", _STORE_TYPE, "Not needed: the type is detected."),
    Option("ssl.keystore.type", _STORE_TYPE, "Not needed either."),
    Option("ssl.endpoint.identification.algorithm",
           kinds.one_of({"https": True, "none": False, "": False}),
           "`none`, or empty, turns off the check of host names.", sets="verify_host_name"),
    Option("ssl.enabled.protocols", kinds.TLS_VERSIONS, "The TLS versions offered.",
           sets="versions"),
)

SASL = (
    Option("sasl.mechanism",
           kinds.choice("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "AWS_MSK_IAM", "OAUTHBEARER"),
           "`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `AWS_MSK_IAM` or `OAUTHBEARER`.",
           "required for SASL", sets="mechanism", aliases=("sasl.mechanisms",)),
    Option("sasl.login.callback.handler.class", kinds.TEXT,
           "Amazon MSK's or Google Managed Kafka's handler selects that service's tokens. "
           "Any other class has no effect.", sets="login_handler"),
    Option("sasl.client.callback.handler.class", kinds.TEXT, "The same.", sets="client_handler"),
    Option("sasl.jaas.config", SECRET, "A Java login module's options.", sets="jaas_config"),
    Option("sasl.username", SECRET, "For PLAIN and SCRAM.", sets="username"),
    Option("sasl.password", SECRET, "For PLAIN and SCRAM.", sets="password"),
    Option("sasl.oauthbearer.token", SECRET, "A token, usually given as a file.", sets="token"),
    Option("sasl.oauthbearer.token.provider", kinds.IMPORT_PATH,
           "Python code that returns a token, as `module:name`.", sets="token_provider"),
    Option("sasl.oauthbearer.token.endpoint.url", kinds.ENDPOINT,
           "Where client credentials are exchanged for a token. A `file:` URL names a token file.",
           sets="token_endpoint"),
    Option("sasl.oauthbearer.client.credentials.client.id", SECRET, "The OAuth client.",
           sets="oauth_client_id", aliases=("sasl.oauthbearer.client.id",)),
    Option("sasl.oauthbearer.client.credentials.client.secret", SECRET, "Its secret.",
           sets="oauth_client_secret", aliases=("sasl.oauthbearer.client.secret",)),
    Option("sasl.oauthbearer.scope", kinds.TEXT, "The scope to ask for.", sets="scope"),
    Option("sasl.oauthbearer.extensions", kinds.EXTENSIONS,
           "Sent with the token: `name=value`, with commas between.", sets="extensions"),
    Option("https.ca.location", LOCATION, "The authorities to trust for the token endpoint.",
           "the system's", sets="endpoint_truststore"),
)
# fmt: on


def _guard(name: str, kind: Kind, side: Side | None, reason: str, *aliases: str) -> Option:
    return Option(name, kind, "", side=side, reason=reason, aliases=aliases)


_KEYS = "keys must land where Java's default partitioner puts them, or their order is lost"

# fmt: off
GUARDED = (
    _guard("enable.auto.commit", _FALSE, "inlet",
           "an offset is committed only after its batch is acknowledged and written"),
    _guard("acks", kinds.one_of({"all": True, "-1": True}), "outlet",
           "an emit that only some replicas hold can be lost after its input is committed",
           "request.required.acks"),
    _guard("enable.idempotence", kinds.one_of({"true": True}), "outlet",
           "a retried write could otherwise be repeated or reordered"),
    _guard("transactional.id", _UNSET, "outlet",
           "FLOW_GUARANTEE=exactly-once turns transactions on, and each sidecar makes its own id"),
    _guard("partitioner.class", kinds.matching(r"org\.apache\..*\.DefaultPartitioner", "unset"),
           "outlet", _KEYS),
    _guard("partitioner", kinds.choice("murmur2_random", "murmur2"), "outlet", _KEYS),
    _guard("partitioner.ignore.keys", _FALSE, "outlet", _KEYS),
    _guard("enable.ssl.certificate.verification", kinds.one_of({"true": True}), None,
           "certificates are always verified, so name the authority in ssl.truststore.location"),
)
# fmt: on

KNOWN = by_spelling((*TUNING, *SYNONYMS, PROTOCOL, *TLS, *SASL, *GUARDED))

# Real properties that change nothing here, and why. Any other name may be a typing mistake.
_NO_EFFECT = {
    r"max\.poll\.records": "FLOW_BATCH_MAX_RECORDS caps a batch",
    r"buffer\.memory|max\.partition\.fetch\.bytes": "FLOW_BUFFER_MAX_BYTES bounds memory",
    r"linger\.ms|batch\.size": "FLOW_LINGER gathers records, and the sidecar sizes its batches",
    r"fetch\.min\.bytes": "records are delivered as soon as they arrive",
    r"retries|delivery\.timeout\.ms|max\.block\.ms": "a write is retried until it is confirmed",
    r"max\.in\.flight\..*": "the sidecar orders its own writes",
    r"auto\.commit\.interval\.ms": "commits follow acknowledgements",
    r"check\.crcs": "checksums are always checked",
    r"partition\.assignment\.strategy|group\.protocol|group\.remote\.assignor": (
        "groups use the classic protocol, with the cooperative-sticky or else the range assignor"
    ),
    r"(key|value)\.(de)?serializer|schema\.registry\..*|basic\.auth\..*": "records are not decoded",
    r".*\.class(es)?|metric\.reporters": "Java classes cannot be loaded",
    r"ssl\.(protocol|provider|cipher\.suites|\w+manager\.algorithm)": "OpenSSL's defaults apply",
    r"sasl\.(kerberos|login)\..*|sasl\.oauthbearer\.method|client\.dns\.lookup"
    r"|(send|receive)\.buffer\.bytes|(reconnect|retry)\.backoff\.max\.ms|reconnect\.backoff\.ms"
    r"|connections\.max\.idle\.ms|default\.api\.timeout\.ms|socket\..*|metrics\..*": (
        "the sidecar's client has no such setting"
    ),
}

# These can come from a file, as a secret can, but they are not secret.
_PUBLIC = ("truststore", "keystore", "username", "oauth_client_id")


def why_no_effect(name: str) -> str | None:
    dotted = spelling(name).lower().replace("_", ".")
    return next((why for names, why in _NO_EFFECT.items() if re.fullmatch(names, dotted)), None)


def is_secret(name: str) -> bool:
    """Whether a property's value must be kept out of anything that is shown or checked in."""
    spelt = spelling(name)
    if option := KNOWN.get(spelt):
        return option.kind is SECRET and option.field not in _PUBLIC
    if spelt.endswith(("_FILE", "_LOCATION")):
        return False
    return re.search("PASSWORD|PASSPHRASE|SECRET|TOKEN$|USER_INFO|_KEY$", spelt) is not None
