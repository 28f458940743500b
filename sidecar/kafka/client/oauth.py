"""The token cache, and OAuth's client credentials grant (RFC 6749, section 4.4).

Everything here blocks.
"""

import base64
import json
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote_plus, urlencode, urlsplit

from sidecar.config.login import OAuthClient, TokenClient, checked_token
from sidecar.config.managed import AwsIdentity, GoogleIdentity
from sidecar.config.security import CredentialsError

TIMEOUT = 10.0
_ANSWER_MAX_BYTES = 1024 * 1024
# When neither the answer nor the token says how long it lasts.
_ASSUMED_LIFETIME = 60.0
_RENEW_AT = 0.8
# However fast connections are retried, the endpoint is left alone this long after a failure.
_PAUSE = 1.0
# Any other text in an error could repeat what we sent.
ERROR_CODES = (
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
    "access_denied",
)


@dataclass(slots=True, repr=False)
class _Held:
    client: TokenClient
    token: str = ""
    failure: str = ""
    asked_at: float = 0.0
    renew_at: float = 0.0
    expires_at: float = 0.0


class TokenCache:
    def __init__(self) -> None:
        self._held: _Held | None = None

    def token(self, client: TokenClient) -> str:
        if self._held is None or self._held.client != client:
            self._held = _Held(client)
        held, now = self._held, time.monotonic()
        if now >= held.renew_at:
            held.asked_at = now
            try:
                held.token, lifetime = _request_token(client)
            except CredentialsError as error:
                held.failure, held.renew_at = str(error), time.monotonic() + _PAUSE
            else:
                held.failure = ""
                held.renew_at, held.expires_at = now + lifetime * _RENEW_AT, now + lifetime
        # A token that has not expired carries us through the endpoint's outage.
        if held.failure and time.monotonic() >= held.expires_at:
            raise CredentialsError(held.failure)
        return held.token

    def forget(self) -> None:
        if held := self._held:
            held.renew_at = min(held.renew_at, held.asked_at + _PAUSE)


def _request_token(client: TokenClient) -> tuple[str, float]:
    # These two modules need their extras.
    if isinstance(client, AwsIdentity):
        from sidecar.kafka.client import msk

        return msk.request_token(client)
    if isinstance(client, GoogleIdentity):
        from sidecar.kafka.client import gcp

        return gcp.request_token(client)
    name = f"the token endpoint at {urlsplit(client.endpoint).netloc}"
    status, body = _post(client, name)
    answer = _json_object(body)
    if status != 200:
        code = f" ({answer['error']})" if answer.get("error") in ERROR_CODES else ""
        hint = "; check the OAuth client's id and secret" if status == 401 else ""
        raise CredentialsError(f"{name} answered HTTP {status}{code}{hint}")
    token = checked_token(answer.get("access_token"), name)
    return token, _lifetime(answer, token)


def _post(client: OAuthClient, name: str) -> tuple[int, bytes]:
    import http.client
    import urllib.request

    # Assembled by hand to leave out redirects, which would take the secret to another host.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    if urlsplit(client.endpoint).scheme == "https":
        from sidecar.config.stores import tls_context

        opener.add_handler(urllib.request.HTTPSHandler(context=tls_context(client.tls)))
    form = {"grant_type": "client_credentials"} | ({"scope": client.scope} if client.scope else {})
    basic = base64.b64encode(f"{quote_plus(client.id)}:{quote_plus(client.secret)}".encode())
    headers = {"Authorization": f"Basic {basic.decode()}", "Accept": "application/json"}
    request = urllib.request.Request(client.endpoint, urlencode(form).encode(), headers)
    try:
        with opener.open(request, timeout=TIMEOUT) as response:
            return response.status, response.read(_ANSWER_MAX_BYTES)
    except OSError as error:
        cause = getattr(error, "reason", None) or error
        raise CredentialsError(f"cannot reach {name}: {cause}") from None
    except (http.client.HTTPException, ValueError):
        raise CredentialsError(f"{name} did not answer in HTTP") from None


def _lifetime(answer: dict[str, Any], token: str) -> float:
    """The shorter of what the answer says and what the token, if it is a JWT, says."""
    lifetimes = []
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        lifetimes.append(float(answer["expires_in"]))
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        claims = _json_object(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        lifetimes.append(float(claims["exp"]) - time.time())
    return min(filter(math.isfinite, lifetimes), default=_ASSUMED_LIFETIME)


def _json_object(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
