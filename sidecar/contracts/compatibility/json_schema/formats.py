"""What is known about each `format`. One that is not listed is only a name."""

from dataclasses import dataclass

from sidecar.contracts.compatibility.json_schema.formulas import TRUE, Formula, Op, all_of, make
from sidecar.contracts.schemas.json_validator import FORMATS, UUID

NUMBER_FORMATS = {"float", "double"} | {f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)}


@dataclass(frozen=True)
class Format:
    """`samples` matches only valid strings, and `outline` all valid strings and more."""

    example: str | None = None
    samples: str | None = None
    outline: str | None = None
    within: tuple[str, ...] = ()


_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_UUID = "123e4567-e89b-{}2d3-a456-426614174000"
_URL = r"^(https://example\.com/|http://example\.com/|[a-z]+:)[a-z]*\Z"

KNOWN = {
    "date": Format("2024-01-31", r"^[12][0-9]{3}-(0[1-9]|1[0-2])-[01][1-9]\Z", rf"^{_DATE}\Z"),
    "date-time": Format(
        "2024-01-31T12:00:00Z",
        r"^[12][0-9]{3}-01-31T12:00:00(\.[0-9]+)?(Z|\+01:00)\Z",
        rf"^{_DATE}[Tt][\s\S]{{9}}",
    ),
    "time": Format("12:00:00Z", r"^12:00:00(\.[0-9]+)?(Z|\+01:00)\Z", r"^\d\d:\d\d:\d\d"),
    "duration": Format("P1D", r"^P[0-9]+D\Z"),
    "email": Format("a@example.com", r"^[a-z]+@[a-z]+\.[a-z]+\Z", "@", ("idn-email",)),
    "idn-email": Format("a@example.com", r"^[a-z]+@[a-z]+\.[a-z]+\Z"),
    "hostname": Format("example.com", r"^[a-z]{1,9}(\.[a-z]{1,9})*\Z", None, ("idn-hostname",)),
    "idn-hostname": Format("example.com"),
    "ipv4": Format(
        "192.0.2.1", r"^(1[0-9]{0,2}\.){3}1[0-9]{0,2}\Z", r"^([0-9]{1,3}\.){3}[0-9]{1,3}\Z"
    ),
    "ipv6": Format(
        "2001:db8::1", r"^(::|(1{1,4}:){7})1{1,4}\Z", r"^(?=.*:.*:)[0-9a-fA-F:.]{2,45}\Z"
    ),
    "uri": Format("https://example.com/", _URL, ":", ("uri-reference", "iri")),
    "uri-reference": Format("/a", r"^/?[a-z]*\Z", None, ("iri-reference",)),
    "iri": Format("https://example.com/", _URL, None, ("iri-reference",)),
    "uuid": Format(_UUID.format(4), outline=UUID),
    **{f"uuid{n}": Format(_UUID.format(n), within=("uuid",)) for n in range(1, 9)},
    "json-pointer": Format("/a", r"^(/[a-z]*)*\Z"),
    "relative-json-pointer": Format("0/a"),
    **{f"int{bits}": Format(within=(f"int{bits * 2}",)) for bits in (8, 16, 32)},
    **{f"uint{n}": Format(within=(f"uint{n * 2}", f"int{n * 2}")) for n in (8, 16, 32)},
    "float": Format(within=("double",)),
}


def format_formula(name: str, kinds: tuple[str, ...]) -> Formula:
    known = KNOWN.get(name, Format())
    if name in FORMATS.checkers:
        kinds = ("string",)  # Validators pass every number, whatever the schema's type.
    return all_of(
        make(Op.FORMAT, name) if name in FORMATS.checkers else make(Op.LABEL, kinds, name),
        make(Op.PATTERN, known.outline) if known.outline else TRUE,
        *(format_formula(wider, kinds) for wider in known.within),
    )
