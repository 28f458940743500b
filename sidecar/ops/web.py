"""A GET straight to a sidecar: through no proxy, and following no redirect."""

import ssl
from typing import NamedTuple


class Unreachable(Exception):
    """The message is the cause, without the URL."""


class NotHttp(Unreachable):
    """What came back is another protocol."""


class Page(NamedTuple):
    code: int
    reason: str
    body: bytes


def get(url: str, timeout: float, max_bytes: int = 32 * 1024 * 1024) -> Page:
    """`timeout` is for each wait, and the body is cut at `max_bytes`."""
    # It takes a fifth of a second to load, which a command's --help should not.
    import httpx2

    try:
        # Loading the authorities is slow, so plain HTTP gets a context without any.
        is_https = url.startswith("https:")
        tls = ssl.create_default_context() if is_https else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        with (
            httpx2.Client(verify=tls, timeout=timeout, trust_env=False) as client,
            # Uncompressed, so that the limit is on what is held.
            client.stream("GET", url, headers={"Accept-Encoding": "identity"}) as response,
        ):
            body = bytearray()
            for part in response.iter_raw():
                body += part
                if len(body) >= max_bytes:
                    break
            return Page(response.status_code, response.reason_phrase, bytes(body[:max_bytes]))
    except (httpx2.InvalidURL, UnicodeError):
        raise Unreachable("it is not a valid address") from None
    except httpx2.TimeoutException:
        raise Unreachable("timed out") from None
    except httpx2.RemoteProtocolError as error:
        # httpx2 has no class for a hang-up, which is how a port-forward to a dead pod fails.
        if str(error).startswith(("Server disconnected", "peer closed")):
            raise Unreachable("it closed the connection without a whole answer") from None
        raise NotHttp(str(error)) from None
    except (httpx2.HTTPError, OSError) as error:
        raise Unreachable(first_cause(error)) from None


def first_cause(error: BaseException) -> str:
    """httpx2 wraps a refused connection twice, and only the innermost error has plain words."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)
