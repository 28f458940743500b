"""How a connection is encrypted, and who it signs in as.

These say where each secret is, rather than what it is, so that a rotated file can be read again.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sidecar.text.files import UnreadableFile, read_bytes, read_text


@dataclass(frozen=True, slots=True)
class Secret:
    """A value given in place, or the file that holds it."""

    # The variable or key that set it, for messages.
    origin: str = field(compare=False)
    value: str = field(default="", repr=False)
    path: Path | None = None

    def text(self) -> str:
        """The value now. The line break that ends a file is not part of it."""
        if self.path is None:
            return self.value
        try:
            return read_text(self.path).rstrip("\n")
        except UnreadableFile as error:
            raise UnreadableFile(f"{self.origin}: {error}") from None

    def data(self) -> bytes:
        if self.path is None:
            return self.value.encode(errors="replace")
        try:
            return read_bytes(self.path)
        except UnreadableFile as error:
            raise UnreadableFile(f"{self.origin}: {error}") from None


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
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
    # Supplies whichever of the fields below are not set.
    jaas_config: Secret | None = None
    username: Secret | None = None
    password: Secret | None = None

    # OAUTHBEARER has one of these three.
    token: Secret | None = None
    token_provider: str | None = None
    token_endpoint: str | None = field(default=None, repr=False)

    client_id: Secret | None = None
    client_secret: Secret | None = None
    scope: str | None = None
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
