"""Durations and sizes, spelled as HOCON spells them."""

import re
from collections.abc import Mapping
from fractions import Fraction

_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?)\s*([A-Za-z]*)"
)

_SECONDS: dict[str, Fraction | int] = {
    spelling: seconds
    for spellings, seconds in (
        (("ns", "nano", "nanos", "nanosecond", "nanoseconds"), Fraction(1, 10**9)),
        (("us", "micro", "micros", "microsecond", "microseconds"), Fraction(1, 10**6)),
        (("", "ms", "milli", "millis", "millisecond", "milliseconds"), Fraction(1, 1000)),
        (("s", "second", "seconds"), Fraction(1)),
        (("m", "minute", "minutes"), Fraction(60)),
        (("h", "hour", "hours"), Fraction(3600)),
        (("d", "day", "days"), Fraction(86400)),
    )
    for spelling in spellings
}


def _size_units() -> dict[str, int]:
    units = dict.fromkeys(("", "B", "b", "byte", "bytes"), 1)
    decimal = ("kilo", "mega", "giga", "tera", "peta", "exa", "zetta", "yotta")
    binary = ("kibi", "mebi", "gibi", "tebi", "pebi", "exbi", "zebi", "yobi")
    for power, (ten, two) in enumerate(zip(decimal, binary, strict=True), start=1):
        letter = ten[0].upper()
        for name in ("kB" if power == 1 else f"{letter}B", f"{ten}byte", f"{ten}bytes"):
            units[name] = 1000**power
        for name in (letter, ten[0], f"{letter}i", f"{letter}iB", f"{two}byte", f"{two}bytes"):
            units[name] = 1024**power
    return units


_BYTES = _size_units()


def parse_duration(text: str) -> float:
    """Seconds. A bare number is milliseconds."""
    return float(_measure(text, _SECONDS, "a duration, such as 500ms, 30s or 5m"))


def parse_size(text: str) -> int:
    """Bytes. `MB` is a power of ten; `M`, `Mi` and `MiB` are powers of two."""
    return int(_measure(text, _BYTES, "a size, such as 512 KiB, 1 MiB or 10 MB"))


def _measure(text: str, units: Mapping[str, Fraction | int], expected: str) -> Fraction:
    match = _QUANTITY.fullmatch(text.strip())
    if match is None or match[2] not in units:
        raise ValueError(f"{text!r} is not {expected}")
    amount = Fraction(match[1]) * units[match[2]]
    if amount < 0:
        raise ValueError(f"{text!r} is negative")
    return amount


def format_duration(seconds: float) -> str:
    """To the millisecond, in a form that `parse_duration` reads back."""
    milliseconds = round(seconds * 1000)
    for unit, length in (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000)):
        if milliseconds and milliseconds % length == 0:
            return f"{milliseconds // length}{unit}"
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    return f"{milliseconds / 1000:.3f}".rstrip("0").rstrip(".") + "s"


def format_size(size: int) -> str:
    """Exact, so that a size just over a limit never reads the same as the limit."""
    for unit in ("TiB", "GiB", "MiB", "KiB"):
        if size and size % _BYTES[unit] == 0:
            return f"{size // _BYTES[unit]} {unit}"
    return f"{size} B"
