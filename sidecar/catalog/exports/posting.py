"""Sending OpenLineage events to a server."""

import json
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

import requests

from sidecar.catalog.errors import CatalogError
from sidecar.catalog.exports.openlineage import Event

# The name that OpenLineage's own clients read.
TOKEN_VARIABLE = "OPENLINEAGE_API_KEY"
_ANSWER_SHOWN = 300


def post_events(events: Sequence[Event], url: str, token: str, timeout: float = 30) -> None:
    """One request for each. It stops at the first failure, and says how far it came."""
    place = _checked_place(url)
    token = token.strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise CatalogError(f"{TOKEN_VARIABLE} holds a space or a character that no token has")

    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        return request

    with requests.Session() as session:
        # Set even with no token, or requests would send what it finds in ~/.netrc.
        session.auth = sign
        for sent, event in enumerate(events):
            if problem := _post(session, url, event, token, timeout):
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


def _post(
    session: requests.Session, url: str, event: Event, token: str, timeout: float
) -> str | None:
    """What went wrong, if anything did."""
    try:
        # A redirect would turn the POST into a GET, which a sign-in page answers with 200.
        answer = session.post(url, json=event, timeout=timeout, allow_redirects=False)
    except requests.Timeout:
        return f"no answer within {timeout:g} s"
    except (OSError, ValueError) as error:
        return f"cannot post: {_first_cause(error)}"
    status = answer.status_code
    if 200 <= status < 300:
        return None
    text = " ".join((answer.text.replace(token, "***") if token else answer.text).split())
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


def _first_cause(error: BaseException) -> str:
    """Requests wraps a refused connection three deep, and repeats the URL in each layer."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)
