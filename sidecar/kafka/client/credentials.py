"""What each new connection authenticates with, read afresh so that rotation needs no restart."""

import asyncio
import inspect
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from aiokafka.abc import AbstractTokenProvider

from sidecar.config.login import (
    Bearer,
    Password,
    TokenClient,
    checked_token,
    load_provider,
    provider_failure,
    read_login,
)
from sidecar.config.security import CredentialsError, Sasl, Security, Tls
from sidecar.kafka.client.oauth import TokenCache

__all__ = ["Credentials", "CredentialsError"]

DEADLINE = 20.0

T = TypeVar("T")


class Credentials:
    def __init__(self, security: Security) -> None:
        self._security = security
        self._reading = _OffLoop(self._read)
        self._context: tuple[list[bytes], ssl.SSLContext] | None = None
        self._provider: Callable[[], Any] | None = None
        self._tokens = TokenCache()

    async def connection_arguments(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client or connection. Raises CredentialsError."""
        if self._security == Security():
            return {"security_protocol": "PLAINTEXT"}
        try:
            async with asyncio.timeout(DEADLINE):
                arguments, bearer = await self._reading.result()
                if bearer:
                    token, extensions = bearer
                    provider = _Token(self, await self._settle(token), extensions)
                    return arguments | {"sasl_oauth_token_provider": provider}
                return dict(arguments)
        except TimeoutError:
            self._reading.abandon()
            raise CredentialsError(f"no token or secret came within {DEADLINE:.0f}s") from None

    def refused(self) -> None:
        """A broker refused the last token, so the next connection should not reuse it."""
        self._tokens.forget()

    def _read(self) -> tuple[dict[str, Any], tuple[object, dict[str, str]] | None]:
        security = self._security
        arguments: dict[str, Any] = {"security_protocol": security.protocol}
        if security.tls:
            arguments["ssl_context"] = self._tls_context(security.tls)
        if security.sasl is None:
            return arguments, None
        arguments["sasl_mechanism"] = security.sasl.mechanism
        login = read_login(security.sasl)
        if isinstance(login, Password):
            arguments["sasl_plain_username"] = login.username
            arguments["sasl_plain_password"] = login.password
            return arguments, None
        return arguments, (self._token(security.sasl, login), login.extensions)

    def _tls_context(self, tls: Tls) -> ssl.SSLContext:
        from sidecar.config.stores import tls_context

        # By content: Kubernetes rotates a mounted Secret by moving a link, whatever the times say.
        stores = (tls.truststore, tls.keystore, tls.key)
        passwords = (tls.truststore_password, tls.keystore_password, tls.key_password)
        contents = [secret.data() for secret in (*stores, *passwords) if secret]
        if self._context is None or self._context[0] != contents:
            self._context = (contents, tls_context(tls))
        return self._context[1]

    def _token(self, sasl: Sasl, login: Bearer) -> object:
        if isinstance(login.source, TokenClient):
            return self._tokens.token(login.source)
        if sasl.token_provider is None:
            return login.source
        self._provider = self._provider or load_provider(sasl.token_provider)
        if inspect.iscoroutinefunction(self._provider):
            return self._provider
        try:
            return self._provider()
        except Exception as error:
            raise provider_failure(sasl.token_provider, error) from None

    async def _settle(self, token: Any) -> str:
        """An asynchronous provider comes back uncalled, to be run on the loop."""
        name = str(self._security.sasl and self._security.sasl.token_provider)
        if inspect.iscoroutinefunction(token):
            try:
                token = await token()
            except Exception as error:
                raise provider_failure(name, error) from None
        # Signers, such as the one for Amazon MSK, return the token with its expiry.
        return checked_token(token[0] if token and isinstance(token, tuple) else token, name)


class _Token(AbstractTokenProvider):
    """The token just fetched. A client that keeps this object gets a fresh one after that."""

    def __init__(self, credentials: Credentials, token: str, extensions: dict[str, str]) -> None:
        self._credentials = credentials
        self._unused = [token]
        self._extensions = extensions

    async def token(self) -> str:
        if self._unused:
            return self._unused.pop()
        fresh: _Token = (await self._credentials.connection_arguments())[
            "sasl_oauth_token_provider"
        ]
        return await fresh.token()

    def extensions(self) -> dict[str, str]:
        return self._extensions


class _OffLoop(Generic[T]):
    """Runs blocking work once for everyone who is waiting.

    The thread is a daemon, unlike an executor's, so a hung provider cannot hold up an exit.
    """

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._running: Future[T] | None = None

    async def result(self) -> T:
        if self._running is None or self._running.done():
            self._running = Future()
            # From here on, one waiter's cancellation does not cancel it for the others.
            self._running.set_running_or_notify_cancel()
            threading.Thread(target=self._run, args=(self._running,), daemon=True).start()
        return await asyncio.wrap_future(self._running)

    def abandon(self) -> None:
        self._running = None

    def _run(self, future: Future[T]) -> None:
        try:
            future.set_result(self._work())
        except Exception as error:
            future.set_exception(error)
