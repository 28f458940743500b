"""The kinds of value a setting can have: how each is read, and how it is shown."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sidecar.config.variables import as_text
from sidecar.text.units import format_duration, format_size, parse_duration, parse_size

# Kafka and gRPC carry times and sizes as signed 32-bit numbers.
INT32_MAX = 2**31 - 1

_HOST = r"\[(?P<ipv6>[0-9A-Fa-f:.]+(?:%\w+)?)\]|(?P<name>(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)"
# Test containers give a URL. Its scheme is a listener's name, so it says nothing of security.
_SERVER = re.compile(rf"(?:[\w+.-]+://)?(?:{_HOST})(?::(?P<port>[0-9]{{1,5}}))?/*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Kind:
    # Completes "must be ...".
    expected: str
    # Raises ValueError, whose own text is never shown, as it might quote a secret.
    parse: Callable[[str], Any]
    show: Callable[[Any], str] = as_text


def _within(parse: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
    def bounded(text: str) -> float:
        if not least <= (number := parse(text)) <= most:
            raise ValueError
        return number

    return bounded


def matching(pattern: str, expected: str, convert: Callable[[str], object] = str) -> Kind:
    def parse(text: str) -> object:
        if not re.fullmatch(pattern, text):
            raise ValueError
        return convert(text)

    return Kind(expected, parse)


def one_of(values: Mapping[str, object], expected: str = "") -> Kind:
    """Any case is accepted. A value with several spellings is shown by its first."""
    by_folded = {name.lower(): value for name, value in values.items()}
    names = {value: name for name, value in reversed(list(values.items()))}
    *others, last = reversed(names.values())

    def parse(text: str) -> object:
        if text.lower() not in by_folded:
            raise ValueError
        return by_folded[text.lower()]

    listed = f"{', '.join(others)} or {last}" if others else last
    return Kind(expected or listed, parse, names.__getitem__)


def choice(*names: str, **aliases: str) -> Kind:
    return one_of(
        {name: name for name in names} | aliases, f"{', '.join(names[:-1])} or {names[-1]}"
    )


def or_off(kind: Kind) -> Kind:
    return Kind(
        f"off or {kind.expected}",
        lambda text: None if text.lower() in ("off", "false") else kind.parse(text),
        lambda value: "off" if value is None else kind.show(value),
    )


def or_auto(kind: Kind) -> Kind:
    return Kind(
        f"auto, {kind.expected}",
        lambda text: "auto" if text.lower() == "auto" else kind.parse(text),
        lambda value: "auto" if value == "auto" else kind.show(value),
    )


def size(least: int, most: int = INT32_MAX) -> Kind:
    limit = "under 2 GiB" if most == INT32_MAX else format_size(most)
    expected = f"a size such as 512 KiB or 8 MiB, from {format_size(least)} to {limit}"
    return Kind(expected, _within(parse_size, least, most), format_size)


def _server(text: str, default_port: int = 0) -> tuple[str, int]:
    match = _SERVER.fullmatch(text)
    if match is None or not 0 < (port := int(match["port"] or default_port)) < 65536:
        raise ValueError
    return match["ipv6"] or match["name"], port


def _items(text: str) -> list[str]:
    if not (items := text.replace(",", " ").split()):
        raise ValueError
    return items


def _show_servers(servers: tuple[tuple[str, int], ...]) -> str:
    return ",".join(
        f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in servers
    )


def _process_address(text: str) -> str:
    if not re.fullmatch(r"unix:.+", text):
        _server(text)
        if "/" in text:
            raise ValueError
    return text


def _endpoint(text: str) -> str:
    url = urlsplit(text)
    is_web = url.scheme in ("http", "https") and url.hostname and url.port != 0
    if not (is_web or (url.scheme == "file" and url.path)) or "@" in url.netloc:
        raise ValueError
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError
    return text


def _tls_versions(text: str) -> frozenset[str]:
    # Java's lists often still name the broken versions, which are never offered.
    named = frozenset(_items(text))
    usable = named & {"TLSv1.2", "TLSv1.3"}
    if not usable or named - usable - {"TLSv1", "TLSv1.1"}:
        raise ValueError
    return usable


def _extensions(text: str) -> tuple[tuple[str, str], ...]:
    pairs = [re.fullmatch(r"([A-Za-z]+)=([ -~]+)", pair.strip()) for pair in text.split(",")]
    if not all(pair and pair[1] != "auth" for pair in pairs):
        raise ValueError
    return tuple((pair[1], pair[2]) for pair in pairs if pair)


def _show_set(values: frozenset[str]) -> str:
    return ",".join(sorted(values))


TEXT = matching(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,1000}", "one line of text")
NAME = matching(r"[A-Za-z0-9._-]{1,100}", "up to 100 letters, digits, '.', '_' and '-'")
KAFKA_NAME = matching(
    r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", "up to 249 letters, digits, '.', '_' and '-'"
)
PATH = matching(r"[^\x00\n]+", "a path", Path)
HOST = matching(
    r"[A-Za-z0-9._:%-]+|\[[0-9A-Fa-f:]+\]", "a host or address", lambda t: t.strip("[]")
)
PORT = Kind("a port number", _within(int, 0, 65535))
COUNT = Kind("a whole number above 0", _within(int, 1, INT32_MAX))
BOOLEAN = one_of(
    dict.fromkeys(("true", "yes", "on", "1"), True)
    | dict.fromkeys(("false", "no", "off", "0"), False),
    "true or false",
)
DURATION = Kind(
    "a duration such as 500ms, 30s or 5m, from 1ms to 24d",
    _within(parse_duration, 0.001, 24 * 86400),
    format_duration,
)
DURATION_OR_OFF = or_off(DURATION)
# A round a second costs next to nothing, so a longer one is more likely a mistake of units.
LINGER = Kind(
    "a duration such as 0, 10ms or 100ms, up to 1s", _within(parse_duration, 0, 1), format_duration
)
MILLISECONDS = Kind(
    "a number of milliseconds above 0, or a duration such as 30s",
    _within(parse_duration, 0.001, INT32_MAX / 1000),
    format_duration,
)
SERVERS = Kind(
    "host:port, or several with commas between",
    lambda text: tuple(_server(item, default_port=9092) for item in _items(text)),
    _show_servers,
)
GUARANTEE = choice("at-least-once", "exactly-once")
PROCESS_ADDRESS = Kind("host:port or unix:PATH", _process_address)
FORMATS = Kind(
    "format names with commas between", lambda text: frozenset(_items(text.lower())), _show_set
)
TLS_VERSIONS = Kind("TLSv1.2, TLSv1.3 or both", _tls_versions, _show_set)
IMPORT_PATH = matching(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*", "an import path such as module:function")
ENDPOINT = Kind(
    "an https:, http: or file: URL with no user name in it",
    _endpoint,
    # A query can hold a key.
    lambda url: str(url).partition("?")[0],
)
EXTENSIONS = Kind(
    "name=value pairs with commas between, each name made of letters",
    _extensions,
    lambda pairs: ",".join(f"{name}=(hidden)" for name, _ in pairs),
)

# These become a `Secret`: the value itself, or the path of a file that holds it.
SECRET = Kind("a secret", str)
LOCATION = Kind("a path", str)
# Java properties text, which is read as a layer of its own.
PROPERTIES = Kind("Java properties text", str)
