"""The variables that Kubernetes sets for each Service, which can look like ours."""

import re
from collections.abc import Mapping

_LINK_ADDRESS = re.compile(r"(tcp|udp|sctp)://\S+:\d+")
_LINK_NAME = re.compile(
    r"(\w+?)_(?:SERVICE_HOST|SERVICE_PORT(?:_\w+)?|PORT_\d+_(?:TCP|UDP|SCTP)(?:_[A-Z]+)?|(PORT))"
)


def linked_service(name: str, environ: Mapping[str, str]) -> str | None:
    if (match := _LINK_NAME.fullmatch(name)) is None:
        return None
    service = match[1]
    has_address = _LINK_ADDRESS.fullmatch(environ.get(f"{service}_PORT", "")) is not None
    # A parameter may well be called `db-service-host`, so there it takes both signs.
    if name.startswith("FLOW_PARAM_"):
        return service if has_address and f"{service}_SERVICE_HOST" in environ else None
    return service if has_address or not match[2] else None
