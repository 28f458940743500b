"""SLA commitments: ODCS's `slaProperties`, and the ones that have a meaning here."""

import math
import re
from dataclasses import dataclass

from sidecar.contracts.errors import ContractError
from sidecar.text.names import slip_for

RETENTION = "retention"
LATENCY = "latency"
FRESHNESS = "freshness"
TIME_TO_DETECT = "timeToDetect"
AVAILABILITY = "availability"
UNLIMITED = "unlimited"

# By folded spelling, with the standard's abbreviations.
_PROPERTIES = {
    spelling: name
    for name, spellings in (
        (RETENTION, ("retention", "re")),
        (LATENCY, ("latency", "ly")),
        (FRESHNESS, ("freshness",)),
        (TIME_TO_DETECT, ("timetodetect", "td")),
        (AVAILABILITY, ("availability", "av")),
    )
    for spelling in spellings
}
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
_ISO_DURATION = re.compile(
    r"P(?:(?P<y>\d{1,9})Y)?(?:(?P<mo>\d{1,9})M)?(?:(?P<w>\d{1,9})W)?(?:(?P<d>\d{1,9})D)?"
    r"(?:T(?:(?P<h>\d{1,9})H)?(?:(?P<min>\d{1,9})M)?(?:(?P<s>\d{1,9})S)?)?"
)
_LONGEST = 200 * 365 * _DAY


@dataclass(frozen=True)
class Commitment:
    """One SLA property. `value` is for people, with its unit.

    `amount` is seconds for retention, latency, freshness and timeToDetect, a fraction of 1 for
    availability, and None for any other property. For freshness, `element` can name the field
    that holds a record's time.
    """

    name: str
    value: str
    amount: float | None = None
    description: str = ""
    element: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.value}"


def parse_commitment(
    name: str, value: str, unit: str, description: str, element: str
) -> Commitment:
    text = f"{value} {unit}".strip()
    known = _PROPERTIES.get(name.casefold())
    if known is None:
        # Nothing would hold anyone to a misspelt commitment.
        if meant := slip_for(name, _PROPERTIES.values()):
            raise ContractError(f"nothing checks the property {name!r}; did you mean {meant}?")
        return Commitment(name, text, None, description, element)
    amount = _fraction(text) if known == AVAILABILITY else _seconds(known, text)
    return Commitment(known, text, amount, description, element)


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
    seconds = 0.0
    if iso := _ISO_DURATION.fullmatch(text):
        seconds = sum(int(count) * _UNITS[unit] for unit, count in iso.groupdict("0").items())
    elif match := _AMOUNT.fullmatch(text):
        if match[2] == "M" or (match[2] == "m" and name == RETENTION):
            raise ContractError(f"{name}: write the unit {match[2]!r} as minutes or months")
        seconds = float(match[1]) * _UNITS.get(match[2].lower(), 0)
    if not 0.001 <= seconds <= _LONGEST:
        raise ContractError(
            f"{name}: {text!r} is not a length of time; give a value above 0 and a unit "
            "(ms, s, min, h, d, w, months or y)"
        )
    return seconds


def _fraction(text: str) -> float:
    match = _AMOUNT.fullmatch(text)
    if match and match[2].lower() in ("", "%", "percent"):
        percent = float(match[1])
        # A bare 0.99 could mean either of two things.
        if (0 if match[2] else 1) < percent <= 100:
            return round(percent / 100, 12)
    raise ContractError(f"{AVAILABILITY}: {text!r} is not a percentage such as 99.9")
