"""One connection to one broker, opened when needed and dropped at the first doubt."""

import asyncio
import re
import ssl
from collections.abc import Container
from typing import Any

from aiokafka import errors as library

from sidecar.config.settings import Connection
from sidecar.kafka.client.credentials import Credentials, CredentialsError
from sidecar.kafka.errors import KafkaTrouble
from sidecar.kafka.pipe import Pipe
from sidecar.kafka.sign_in import open_connection

Address = tuple[str, int]

_CONNECT_TIMEOUT = 10.0
# OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.
_WRONG_HOST_NAME = (62, 64)
_REFUSED_CERTIFICATE = re.compile("ALERT_.*(CERTIFICATE|UNKNOWN_CA)")


class Channel:
    """Carries one request at a time. A broker answers in order, so a long poll needs its own."""

    def __init__(self, settings: Connection, credentials: Credentials, timeout: float) -> None:
        self._settings = settings
        self._credentials = credentials
        self._timeout = timeout
        self._connection: Pipe | None = None
        self._address: Address | None = None
        self._in_use = asyncio.Lock()

    async def request(self, address: Address, request: Any) -> Any:
        """The response, or `KafkaTrouble`. The request must be safe to send twice."""
        async with self._in_use:
            try:
                if self._connection is not None and address == self._address:
                    try:
                        return await self._connection.send(request)
                    except library.KafkaConnectionError:
                        if self._connection is None:
                            raise KafkaTrouble(f"{_name(address)} has left the cluster") from None
                        # Brokers close idle connections and expired SASL sessions unasked.
                connection = await self._connect(address)
                return await connection.send(request)
            except KafkaTrouble:
                raise
            except (library.IncompatibleBrokerVersion, NotImplementedError) as error:
                lacks = f"{_name(address)} lacks a request or a version that we use"
                raise KafkaTrouble(f"{lacks}: {error}") from None
            except Exception as error:
                # Even errors in parsing: the peer may not be a Kafka broker at all.
                self.close()
                if isinstance(error, library.SaslAuthenticationFailed):
                    self._credentials.refused()
                raise KafkaTrouble(self._explain(address, error)) from None
            except asyncio.CancelledError:
                self.close()
                raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def abandon(self, gone: Container[Address]) -> None:
        """Fail a request to one of these now, where it would otherwise wait out its timeout."""
        if self._address in gone:
            self.close()

    async def _connect(self, address: Address) -> Pipe:
        self.close()
        arguments = await self._credentials.connection_arguments()
        async with asyncio.timeout(min(_CONNECT_TIMEOUT, self._timeout)):
            opened = await open_connection(
                *address,
                client_id=self._settings.client_id,
                request_timeout_ms=self._timeout * 1000,
                **arguments,
            )
        self._connection = Pipe(opened, self._settings.client_id, self._timeout)
        self._address = address
        return self._connection

    def _explain(self, address: Address, error: BaseException) -> str:
        broker = _name(address)
        if isinstance(error.__cause__, ssl.SSLError):
            error = error.__cause__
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
        if isinstance(error, TimeoutError):
            return f"{broker} did not answer in time"
        if isinstance(error, library.KafkaConnectionError | ConnectionResetError):
            return f"{broker} closed the connection; if it always does, check security.protocol"
        if isinstance(error, OSError):
            return f"cannot reach {broker}: {error.strerror or error}"
        return f"{broker} gave an answer that cannot be read ({type(error).__name__})"


def _name(address: Address) -> str:
    return f"the broker at {address[0]}:{address[1]}"
