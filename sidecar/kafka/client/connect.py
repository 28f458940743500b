"""Opening a socket to a broker, with TLS and SASL. aiokafka's private names are used only here."""

# What these classes inherit has no annotations.
# mypy: disable-error-code="no-untyped-call"

import asyncio
import re
import socket
import ssl
from collections.abc import Callable
from typing import Any, NamedTuple

from aiokafka import errors as library
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator

from sidecar.config.security import CredentialsError, Security
from sidecar.kafka.client.backoff import first_success
from sidecar.kafka.client.credentials import Credentials
from sidecar.kafka.protocol.apis import Versions
from sidecar.kafka.protocol.errors import (
    AuthenticationError,
    Disconnected,
    KafkaError,
    NetworkError,
    UnsupportedVersion,
)

Address = tuple[str, int]

# An address that has not let us in by now may be a dead host behind a name that has others.
_NEXT_ADDRESS_AFTER = 1.0
# OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.
_WRONG_HOST_NAME = (62, 64)
_REFUSED_CERTIFICATE = re.compile("ALERT_.*(CERTIFICATE|UNKNOWN_CA)")


class Socket(NamedTuple):
    """Open, authenticated, and with no request under way."""

    transport: asyncio.Transport
    versions: Versions
    close: Callable[[], object]


class Connector:
    """Opens sockets as one identity. They share its token."""

    def __init__(self, security: Security) -> None:
        self._credentials = Credentials(security)
        self._last_good: dict[Address, str] = {}

    async def __call__(self, address: Address, client_id: str, timeout: float) -> Socket:
        opened: list[_Connection] = []
        chosen = None

        async def attempt(ip: str) -> _Connection:
            opened.append(connection := _Connection(address, ip, client_id, timeout, arguments))
            try:
                await connection.connect()
            except Exception as error:
                if isinstance(error, library.SaslAuthenticationFailed):
                    self._credentials.refused()
                raise explain(address, error) from error
            return connection

        try:
            arguments = await self._credentials.connection_arguments()
            async with asyncio.timeout(timeout):
                ips = await self._resolve(address)
                self._last_good[address], chosen = await first_success(
                    ips, attempt, _NEXT_ADDRESS_AFTER
                )
        except (CredentialsError, OSError, UnicodeError) as error:
            raise explain(address, error) from error
        finally:
            for connection in opened:
                if connection is not chosen:
                    connection.close()
        if not chosen.connected() or chosen._writer is None or chosen._writer.is_closing():
            chosen.close()
            raise explain(address, ConnectionResetError())
        return Socket(chosen._writer.transport, chosen._versions, chosen.close)

    async def _resolve(self, address: Address) -> list[str]:
        found = await asyncio.get_running_loop().getaddrinfo(*address, type=socket.SOCK_STREAM)
        ips = dict.fromkeys(str(each[4][0]) for each in found)
        return sorted(ips, key=lambda ip: ip != self._last_good.get(address))


def name_of(address: Address) -> str:
    return f"the broker at {address[0]}:{address[1]}"


def explain(address: Address, error: BaseException) -> KafkaError:
    """What a failure to connect, or a broken connection, means to an operator."""
    broker = name_of(address)
    if isinstance(error.__cause__, ssl.SSLError):
        error = error.__cause__
    if message := _explain_authentication(broker, error):
        return AuthenticationError(message)
    if isinstance(error, library.IncompatibleBrokerVersion | NotImplementedError):
        return UnsupportedVersion(f"{broker} lacks a request or a version that we use: {error}")
    if isinstance(error, TimeoutError):
        return NetworkError(f"{broker} did not answer in time")
    if isinstance(error, library.KafkaConnectionError | ConnectionResetError | BrokenPipeError):
        advice = "if it always does, check security.protocol"
        return Disconnected(f"{broker} closed the connection; {advice}")
    if isinstance(error, OSError | UnicodeError):
        return NetworkError(f"cannot reach {broker}: {getattr(error, 'strerror', None) or error}")
    # The peer may not be a Kafka broker at all.
    return NetworkError(f"{broker} gave an answer that cannot be read ({type(error).__name__})")


def _explain_authentication(broker: str, error: BaseException) -> str | None:
    if isinstance(error, CredentialsError):
        return f"cannot get credentials for {broker}: {error}"
    if isinstance(error, library.SaslAuthenticationFailed):
        return f"authentication failed at {broker}: {error.args[0]}"
    if isinstance(error, library.UnsupportedSaslMechanismError):
        return f"authentication failed at {broker}: it does not offer this sasl.mechanism"
    if isinstance(error, library.IllegalSaslStateError):
        return f"authentication failed at {broker}: it expects no SASL; check security.protocol"
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _WRONG_HOST_NAME:
            return f"the certificate of {broker} is for another host name"
        return (
            f"the certificate of {broker} is not trusted: {error.verify_message}; "
            "ssl.truststore.location names the authorities to trust"
        )
    if isinstance(error, ssl.SSLError) and _REFUSED_CERTIFICATE.search(str(error.reason)):
        return f"{broker} refused our client certificate, or wants one: {error.reason}"
    if isinstance(error, ssl.SSLError):
        return f"TLS with {broker} failed: {error.reason or error}"
    return None


class _Connection(AIOKafkaConnection):
    """aiokafka's, changed so that it goes to a chosen IP address and a close is final."""

    def __init__(
        self, address: Address, ip: str, client_id: str, timeout: float, arguments: dict[str, Any]
    ) -> None:
        super().__init__(
            *address, client_id=client_id, request_timeout_ms=timeout * 1000, **arguments
        )
        self._loop: Any = _LoopThatDials(ip)

    def close(self, reason: Any = None, exc: Any = None) -> Any:
        # A plain close keeps the socket, and what is unsent, until a frozen broker reads it.
        # TLS gives up by itself after 30 s, and aborting it raises in some releases of Python.
        if self._writer is not None and self._ssl_context is None:
            self._writer.transport.abort()
        return super().close(reason, exc)

    def authenticator_oauth(self) -> OAuthAuthenticator:
        return _Bearer(sasl_oauth_token_provider=self._sasl_oauth_token_provider)


class _LoopThatDials:
    """The running loop, except that it connects to one IP address. TLS still checks the name."""

    def __init__(self, ip: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._ip = ip

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    def create_connection(self, factory: Any, host: str, port: int, ssl: Any) -> Any:
        name = host if ssl else None
        return self._loop.create_connection(factory, self._ip, port, ssl=ssl, server_hostname=name)


class _Bearer(OAuthAuthenticator):
    """A broker refuses a token with a challenge, which aiokafka takes for success.

    The error itself comes only once the challenge is answered (RFC 7628, section 3.2.3).
    """

    async def step(self, payload: bytes | None) -> Any:
        if payload:
            return b"\x01", True
        return await super().step(payload)
