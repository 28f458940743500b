"""How a connection is encrypted, and who it authenticates as.

These say where each secret is, rather than what it is, so that a rotated file can be read again.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sidecar.config.java import parse_properties
from sidecar.text.files import UnreadableFile, read_bytes, read_text

# A managed service with authentication of its own, by the name of its extra.
Service = Literal["msk", "gcp"]


class CredentialsError(Exception):
    """A certificate, key, password or token cannot be had. The message holds no secret."""


@dataclass(frozen=True, slots=True)
class Secret:
    """A value given in place, or the file that holds it."""

    # The variable or key that set it, for messages.
    origin: str = field(compare=False)
    value: str = field(default="", repr=False)
    path: Path | None = None
    # Set when the file is Java properties text, of which this is one.
    property_name: str | None = None

    def text(self) -> str:
        """The value now. A final line break, as `echo` and editors leave, is not part of it."""
        if self.path is None:
            return self.value.rstrip("\r\n")
        try:
            text = read_text(self.path)
            if self.property_name:
                text = parse_properties(text).get(self.property_name, "")
        except (UnreadableFile, ValueError) as error:
            raise self._unreadable(error) from None
        if not text.strip():
            raise self.error("is empty")
        return text.rstrip("\n")

    def data(self) -> bytes:
        if self.path is None or self.property_name:
            return self.text().encode(errors="replace")
        try:
            return read_bytes(self.path)
        except UnreadableFile as error:
            raise self._unreadable(error) from None

    def error(self, cause: str) -> CredentialsError:
        return CredentialsError(f"{self.origin}: {cause}")

    def _unreadable(self, error: Exception) -> CredentialsError:
        # What does not look like a path may be the secret itself, set in the wrong variable.
        if re.fullmatch(r"(/[\w.@-]+){2,}", str(self.path)):
            return self.error(str(error))
        return self.error(str(error).rpartition(": ")[2])


@dataclass(frozen=True, slots=True, kw_only=True)
class Tls:
    """Each store is PEM or PKCS#12, which its content tells apart."""

    # None trusts the system's authorities.
    truststore: Secret | None = None
    truststore_password: Secret | None = None
    # The client's certificate chain, and its key too unless `key` is set.
    keystore: Secret | None = None
    keystore_password: Secret | None = None
    key: Secret | None = None
    key_password: Secret | None = None
    verify_host_name: bool = True
    versions: frozenset[str] = frozenset({"TLSv1.2", "TLSv1.3"})


@dataclass(frozen=True, slots=True, kw_only=True)
class Sasl:
    # As the broker hears it, so AWS_MSK_IAM is OAUTHBEARER here.
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
    # What chose the mechanism, for messages.
    origin: str = field(default="sasl.mechanism", compare=False)
    # Supplies whichever of the fields below are not set.
    jaas_config: Secret | None = None
    username: Secret | None = None
    password: Secret | None = None

    # OAUTHBEARER has one of these four.
    token: Secret | None = None
    token_provider: str | None = None
    token_endpoint: str | None = field(default=None, repr=False)
    service: Service | None = None

    # The region in the host names of Amazon MSK's brokers.
    aws_region: str | None = None
    oauth_client_id: Secret | None = None
    oauth_client_secret: Secret | None = None
    scope: str | None = None
    endpoint_truststore: Secret | None = None
    extensions: tuple[tuple[str, str], ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Security:
    tls: Tls | None = None
    sasl: Sasl | None = None

    @property
    def protocol(self) -> str:
        """Kafka's `security.protocol`."""
        if self.sasl:
            return "SASL_SSL" if self.tls else "SASL_PLAINTEXT"
        return "SSL" if self.tls else "PLAINTEXT"
