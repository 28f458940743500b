"""SLA commitments: ODCS's `slaProperties`, and the ones that have a meaning here."""

import math
import re
from dataclasses import dataclass

from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import as_time
from sidecar.text.names import slip_for

RETENTION = "retention"
LATENCY = "latency"
FRESHNESS = "freshness"
TIME_TO_DETECT = "timeToDetect"
AVAILABILITY = "availability"
UNLIMITED = "unlimited"

# By folded spelling, with the standard's abbreviations.
_PROPERTIES = {"re": RETENTION, "ly": LATENCY, "td": TIME_TO_DETECT, "av": AVAILABILITY}
_PROPERTIES |= {name.casefold(): name for name in (*_PROPERTIES.values(), FRESHNESS)}
_LATER_IS_MORE = ("endofsupport", "es", "endoflife", "el")
_SHORTER_IS_MORE = ("frequency", "fy", "timetonotify", "tn", "timetorepair", "tr")
_PERCENT = ("%", "percent", "percentage", "pct")
_DAY = 86_400
_UNITS = {
    spelling: seconds
    for seconds, spellings in (
        (0.001, ("ms", "millisecond", "milliseconds")),
        (1, ("s", "sec", "secs", "second", "seconds")),
        (60, ("m", "min", "mins", "minute", "minutes")),
        (3600, ("h", "hr", "hrs", "hour", "hours")),
        (_DAY, ("d", "day", "days")),
        (7 * _DAY, ("w", "week", "weeks")),
        (30 * _DAY, ("mo", "month", "months")),
        (365 * _DAY, ("y", "yr", "yrs", "year", "years")),
    )
    for spelling in spellings
}
_AMOUNT = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([A-Za-z%]*)")
ISO_DURATION = re.compile(
    r"P(?:(?P<year>\d{1,9})Y)?(?:(?P<month>\d{1,9})M)?(?:(?P<week>\d{1,9})W)?"
    r"(?:(?P<day>\d{1,9})D)?"
    r"(?:T(?:(?P<hour>\d{1,9})H)?(?:(?P<minute>\d{1,9})M)?(?:(?P<second>\d{1,9})S)?)?"
)
_LONGEST = 200 * 365 * _DAY


@dataclass(frozen=True)
class Commitment:
    """One SLA property. `value` is for people, with its unit.

    `amount` is seconds for retention, latency, freshness and timeToDetect, a fraction of 1 for
    availability, and None for any other property. `element` names what it is measured on, such as
    the field that holds a record's time.
    """

    name: str
    value: str
    amount: float | None = None
    description: str = ""
    element: str = ""

    @property
    def strength(self) -> float | None:
        """Of two with one name, the greater promises more. None if that cannot be told."""
        if self.amount is not None:
            return self.amount if self.name in (RETENTION, AVAILABILITY) else -self.amount
        if self.name.casefold() in _LATER_IS_MORE:
            return as_time(self.value)
        seconds = _duration(self.value) if self.name.casefold() in _SHORTER_IS_MORE else 0
        return -seconds if seconds else None

    def __str__(self) -> str:
        return f"{self.name}: {self.value}"


def with_unit(value: str, unit: str) -> str:
    """A value may carry its unit already, as `99.5%` and `P30D` do."""
    own = match[2].lower() if (match := _AMOUNT.fullmatch(value)) else ""
    is_repeated = own in _UNITS and _UNITS[own] == _UNITS.get(unit.lower())
    if is_repeated or {own, unit.lower()} <= {*_PERCENT} or ISO_DURATION.fullmatch(value):
        return value
    return f"{value} {unit}".strip()


def measure(name: str, text: str) -> tuple[str, float | None]:
    """The property's name as we spell it, and its amount."""
    known = _PROPERTIES.get(re.sub("[-_ ]", "", name).casefold())
    # Nothing would hold anyone to a misspelt commitment.
    if known is None and (meant := slip_for(name, _PROPERTIES.values())):
        raise ContractError(f"nothing checks the property {name!r}; did you mean {meant}?")
    if known is None:
        return name, None
    return known, _fraction(text) if known == AVAILABILITY else _seconds(known, text)


def in_largest_unit(seconds: float) -> tuple[int, str]:
    """A duration as a whole number and a unit that no ODCS tool misreads."""
    milliseconds = round(seconds * 1000)
    for unit in ("d", "h", "min", "s"):
        amount, rest = divmod(milliseconds, int(_UNITS[unit]) * 1000)
        if amount and not rest:
            return amount, unit
    return milliseconds, "ms"


def _seconds(name: str, text: str) -> float:
    if name == RETENTION and text.casefold() in (UNLIMITED, "forever"):
        return math.inf
    match = _AMOUNT.fullmatch(text)
    if match and (match[2] == "M" or (match[2] == "m" and name == RETENTION)):
        raise ContractError(f"{name}: write the unit {match[2]!r} as minutes or months")
    if not 0.001 <= (seconds := _duration(text)) <= _LONGEST:
        raise ContractError(
            f"{name}: {text!r} is not a length of time; give a value above 0 and a unit "
            "(ms, s, min, h, d, w, months or y)"
        )
    return seconds


def _duration(text: str) -> float:
    if iso := ISO_DURATION.fullmatch(text):
        return sum(int(count) * _UNITS[unit] for unit, count in iso.groupdict("0").items())
    match = _AMOUNT.fullmatch(text)
    return float(match[1]) * _UNITS.get(match[2].lower(), 0) if match else 0


def _fraction(text: str) -> float:
    match = _AMOUNT.fullmatch(text)
    if match and match[2].lower() in ("", *_PERCENT):
        percent = float(match[1])
        # A bare 0.99 could mean either of two things.
        if (0 if match[2] else 1) < percent <= 100:
            return round(percent / 100, 12)
    raise ContractError(f"{AVAILABILITY}: {text!r} is not a percentage such as 99.9")
