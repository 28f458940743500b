"""Opening a connection so that a refused sign-in is always reported as one."""

from typing import Any

from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator


async def open_connection(host: str, port: int, **arguments: Any) -> AIOKafkaConnection:
    """Takes the arguments of aiokafka's `create_conn`."""
    connection = _Connection(host, port, **arguments)
    await connection.connect()
    return connection


class _Connection(AIOKafkaConnection):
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
