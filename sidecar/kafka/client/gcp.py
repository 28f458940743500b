"""Google Managed Kafka's token: an access token, wrapped as a JWT. Everything here blocks."""

# Much of google-auth has no annotations.
# mypy: disable-error-code="no-untyped-call"

import base64
import json
import logging
import time
from datetime import UTC
from typing import Any

import google.auth
from google.auth.exceptions import DefaultCredentialsError
from google.auth.transport.requests import Request

from sidecar.config.managed import GoogleIdentity
from sidecar.config.security import CredentialsError
from sidecar.kafka.client.oauth import ERROR_CODES, TIMEOUT

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_HEADER = {"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"}
_FAILED = "cannot get a token for Google Managed Kafka"

# Its warnings quote what a credential source answered.
logging.getLogger("google.auth").setLevel(logging.CRITICAL)


def request_token(identity: GoogleIdentity) -> tuple[str, float]:
    """The token, and how many seconds it lasts."""
    try:
        request = _Request()
        # Looked up every time, so that a rotated key file is read again.
        credentials: Any = google.auth.default(scopes=[_SCOPE], request=request)[0]
        credentials.refresh(request)
        access_token = credentials.token.encode()
        expiry = credentials.expiry.replace(tzinfo=UTC).timestamp()
    except Exception as error:
        raise CredentialsError(f"{_FAILED}: {_cause(error)}") from None
    # A metadata server's account has its address only after the refresh.
    principal = identity.principal or getattr(credentials, "service_account_email", None)
    if not principal:
        raise CredentialsError(
            f"{_FAILED}: the credentials are not a service account's, so name their principal "
            "in GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL"
        )
    now = time.time()
    claims = {
        "iss": "Google",
        "sub": principal,
        "scope": "kafka",
        "iat": int(now),
        "exp": int(expiry),
    }
    # The access token goes where a JWT has its signature.
    parts = (json.dumps(_HEADER).encode(), json.dumps(claims).encode(), access_token)
    token = b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts)
    return token.decode(), expiry - now


class _Request(Request):
    """The library would wait two minutes, far past a connection's deadline."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        options.setdefault("timeout", TIMEOUT)
        return super().__call__(*arguments, **options)


def _cause(error: Exception) -> str:
    """Without the exception's own text, which could hold a secret."""
    if isinstance(error, DefaultCredentialsError):
        return (
            "found no usable Application Default Credentials; give the pod a service account, "
            "or set GOOGLE_APPLICATION_CREDENTIALS"
        )
    for answer in error.args:
        if isinstance(answer, dict) and answer.get("error") in ERROR_CODES:
            return f"Google refused the credentials ({answer['error']})"
    return f"google-auth raised {type(error).__name__}"
