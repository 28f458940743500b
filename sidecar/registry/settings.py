"""Where the registry is and how to authenticate, from the `FLOW_REGISTRY_` variables."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from sidecar.registry.errors import RegistryError
from sidecar.text.files import UnreadableFile, read_text
from sidecar.text.names import did_you_mean
from sidecar.text.service_links import linked_service
from sidecar.text.units import parse_duration

PREFIX = "FLOW_REGISTRY_"
_SECRETS = ("PASSWORD", "TOKEN", "KEY_PASSWORD")
_NAMES = (
    *("URL", "TIMEOUT", "AUTO_REGISTER", "USERNAME", "CLUSTER", "IDENTITY_POOL"),
    *("CA_FILE", "CERTIFICATE_FILE", "KEY_FILE"),
    *_SECRETS,
    *(f"{name}_FILE" for name in _SECRETS),
)
_NEEDS = (
    ("USERNAME", "PASSWORD"),
    ("PASSWORD", "USERNAME"),
    ("KEY", "CERTIFICATE"),
    ("KEY_PASSWORD", "CERTIFICATE"),
)
_SECRET_MAX_BYTES = 64 * 1024
_TIMEOUT_MAX = 3600


@dataclass(frozen=True)
class RegistrySettings:
    url: str
    timeout: float
    auto_register: bool
    # By their names without the prefix.
    variables: Mapping[str, str] = field(repr=False)

    @classmethod
    def load(cls, url: str | None = None, environ: Mapping[str, str] = os.environ) -> Self:
        """`url` wins over the variable. Raises RegistryError."""
        variables = {
            name.removeprefix(PREFIX): text
            for name, text in environ.items()
            if name.startswith(PREFIX) and text and not linked_service(name, environ)
        }
        _check_names(variables)
        switch = variables.get("AUTO_REGISTER", "true").strip().lower()
        if switch not in ("true", "false"):
            raise RegistryError(f"{PREFIX}AUTO_REGISTER must be true or false")
        address = _checked_url(variables.get("URL") if url is None else url)
        return cls(address, _timeout(variables.get("TIMEOUT", "10s")), switch == "true", variables)

    def secret(self, name: str) -> str | None:
        """A file is read each time, so that it can be rotated."""
        text = self.variables.get(name)
        if path := self.variables.get(f"{name}_FILE"):
            try:
                text = read_text(path, _SECRET_MAX_BYTES).strip("\n")
            except UnreadableFile as error:
                # Without the path, which could be the secret in the wrong variable.
                cause = str(error).rpartition(": ")[2]
                raise RegistryError(f"{PREFIX}{name}_FILE: {cause}") from None
            if not text:
                raise RegistryError(f"{PREFIX}{name}_FILE: the file is empty")
        if name == "TOKEN" and text is not None:
            text = text.strip()
            # The HTTP library would quote it when refusing to send it.
            if not re.fullmatch(r"[!-~]+", text):
                raise RegistryError("the registry's token must be one word of ASCII characters")
        return text


def _check_names(variables: Mapping[str, str]) -> None:
    for name in variables:
        if name not in _NAMES:
            hint = did_you_mean(name, _NAMES).replace("mean ", f"mean {PREFIX}")
            raise RegistryError(f"{PREFIX}{name} is not a setting{hint}")
        if f"{name}_FILE" in variables:
            raise RegistryError(f"set {PREFIX}{name} or {PREFIX}{name}_FILE, not both")
    given = {name.removesuffix("_FILE"): name for name in variables}
    for one, other in _NEEDS:
        if one in given and other not in given:
            needed = other if other in _NAMES else f"{other}_FILE"
            raise RegistryError(f"{PREFIX}{given[one]} needs {PREFIX}{needed}")
    if "USERNAME" in given and "TOKEN" in given:
        raise RegistryError(f"set {PREFIX}USERNAME or {PREFIX}{given['TOKEN']}, not both")


def _checked_url(url: str | None) -> str:
    """No message quotes it, since it may hold a password."""
    if url is None:
        raise RegistryError(f"no schema registry is named: set {PREFIX}URL")
    url = url.strip().rstrip("/")
    if "@" in url:
        raise RegistryError(
            f"the registry's URL must hold no credentials: set {PREFIX}USERNAME and "
            f"{PREFIX}PASSWORD"
        )
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or re.search(r"[\s,?#]", url):
        raise RegistryError("the registry's URL must be one http(s)://HOST[:PORT][/PATH]")
    return parts.geturl()


def _timeout(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise RegistryError(f"{PREFIX}TIMEOUT: {error}") from None
    if not 0 < seconds <= _TIMEOUT_MAX:
        raise RegistryError(f"{PREFIX}TIMEOUT must be above 0, and at most an hour")
    return seconds
