"""aiokafka's connection, changed so that a refused sign-in shows and a close is final."""

# What these classes inherit has no annotations.
# mypy: disable-error-code="no-untyped-call"

from typing import Any

from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator


async def open_connection(host: str, port: int, **arguments: Any) -> AIOKafkaConnection:
    """Takes the arguments of aiokafka's `create_conn`."""
    connection = _Connection(host, port, **arguments)
    await connection.connect()
    return connection


class _Connection(AIOKafkaConnection):
    def close(self, reason: Any = None, exc: Any = None) -> Any:
        # A plain close keeps the socket, and what is unsent, until a frozen broker reads it.
        # TLS gives up by itself after 30 s, and aborting it raises in some releases of Python.
        if self._writer is not None and self._ssl_context is None:
            self._writer.transport.abort()
        return super().close(reason, exc)

    def authenticator_oauth(self) -> OAuthAuthenticator:
        return _Bearer(sasl_oauth_token_provider=self._sasl_oauth_token_provider)


class _Bearer(OAuthAuthenticator):
    """A broker refuses a token with a challenge, which aiokafka takes for success.

    The error itself comes only once the challenge is answered (RFC 7628, section 3.2.3).
    """

    async def step(self, payload: bytes | None) -> Any:
        if payload:
            return b"\x01", True
        return await super().step(payload)
