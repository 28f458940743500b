"""Sending OpenLineage events to a server."""

import contextlib
import json
import os
import re
import ssl
from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import httpx2

from sidecar.catalog.errors import CatalogError
from sidecar.catalog.exports.openlineage import Event
from sidecar.ops.web import first_cause

# The name that OpenLineage's own clients read.
TOKEN_VARIABLE = "OPENLINEAGE_API_KEY"
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_ANSWER_SHOWN = 300


def post_events(events: Sequence[Event], url: str, token: str, timeout: float = 30) -> None:
    """One request for each. It stops at the first failure, and says how far it came."""
    place = _checked_place(url)
    token = token.strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise CatalogError(f"{TOKEN_VARIABLE} holds a space or a character that no token has")
    with _client(url, token, timeout) as client:
        for sent, event in enumerate(events):
            if problem := _post(client, url, event, token, timeout):
                progress = f"{sent} of {len(events)} events were posted; posting again is safe"
                raise CatalogError([f"{place}: {problem}", progress])


def _checked_place(url: str) -> str:
    """The URL without its query, which may hold a secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise CatalogError("--url takes a whole URL, such as http://localhost:5000/api/v1/lineage")
    if "@" in parts.netloc:
        raise CatalogError(f"--url cannot hold a password: put a token in {TOKEN_VARIABLE}")
    return f"{parts.scheme}://{parts.netloc}{parts.path}"


def _client(url: str, token: str, timeout: float) -> httpx2.Client:
    headers = {"Content-Type": "application/json"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    # Plain HTTP must work whatever the variables name, so it gets a context that trusts nobody.
    is_https = urlsplit(url).scheme == "https"
    tls = _authorities() if is_https else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        proxy = _proxy(url)
        return httpx2.Client(
            headers=headers, verify=tls, proxy=proxy, timeout=timeout, trust_env=False
        )
    except (ValueError, ImportError, httpx2.InvalidURL):
        # Its own message can quote the proxy's password.
        raise CatalogError("cannot post: a proxy variable is not an http or https URL") from None


def _authorities() -> ssl.SSLContext:
    variable = next(filter(os.environ.get, _CA_VARIABLES), None)
    path = os.environ[variable] if variable else certifi.where()
    try:
        if os.path.isdir(path):
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise CatalogError(f"cannot use {variable or 'certifi'}, {path}: {cause}") from None


def _proxy(url: str) -> httpx2.Proxy | None:
    """Left to choose, httpx2 fails on a SOCKS proxy in the environment that this URL never uses."""
    parts, proxies = urlsplit(url), getproxies()
    chosen = proxies.get(parts.scheme) or proxies.get("all")
    if not chosen or proxy_bypass(parts.netloc):
        return None
    for network in proxies.get("no", "").split(","):
        with contextlib.suppress(ValueError):
            if ip_address(parts.hostname or "") in ip_network(network.strip(), strict=False):
                return None
    address = httpx2.URL(chosen if "://" in chosen else f"http://{chosen}")
    return httpx2.Proxy(address, ssl_context=_authorities() if address.scheme == "https" else None)


def _post(client: httpx2.Client, url: str, event: Event, token: str, timeout: float) -> str | None:
    """What went wrong, if anything did."""
    try:
        body = json.dumps(event, allow_nan=False)
        # A redirect would turn the POST into a GET, which a sign-in page answers with 200.
        answer = client.post(url, content=body, follow_redirects=False)
    except httpx2.TimeoutException:
        return f"no answer within {timeout:g} s"
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        return f"cannot post: {_masked(first_cause(error), token)}"
    status = answer.status_code
    if 200 <= status < 300:
        return None
    text = " ".join(_masked(answer.text, token).split())
    said = f": {text[:_ANSWER_SHOWN]}" if text else ""
    job = json.dumps(event["job"]["name"])
    return f"HTTP {status} for the job {job}{said}{_hint(status, event, token)}"


def _hint(status: int, event: Event, token: str) -> str:
    if status in (401, 403):
        return f"; {'check the' if token else 'put a'} token in {TOKEN_VARIABLE}"
    if 300 <= status < 400:
        return "; redirects are not followed, so give the final URL"
    if status in (404, 405):
        return "; the URL must include the endpoint's path, such as /api/v1/lineage"
    if status in (400, 422) and "run" not in event:
        return "; some servers take only run events: try --events run"
    return ""


def _masked(text: str, token: str) -> str:
    return text.replace(token, "***") if token else text
