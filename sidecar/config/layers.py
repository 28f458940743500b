"""What was written, and where. Layers are merged before they are parsed.

So a bad value in a file that nobody can edit does no harm once a variable replaces it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sidecar.config import kinds
from sidecar.config.java import parse_properties
from sidecar.config.managed import service_of
from sidecar.config.options import Option
from sidecar.config.problems import Report
from sidecar.config.properties import KNOWN, why_no_effect
from sidecar.config.security import CredentialsError, Secret
from sidecar.config.variables import Side, spelling
from sidecar.text.names import did_you_mean

_PORT_NAME = re.compile(r"[a-z][a-z0-9-]{0,62}")
_PROPERTY_NAME = re.compile(r"[a-z][a-z0-9]*(\.[a-z0-9_-]+)+")
_SECOND_PROPERTY = re.compile(r"[\s,;][a-z]+(\.[a-z]+)+\s*=")
_LIKELY_SECONDS = re.compile(r"[1-9][0-9]{0,2}")
# Anything longer or stranger could hold a secret, so a message does not repeat it.
_SAFE_TO_QUOTE = re.compile(r"[\w .,:+/%\[\]-]{1,40}")


@dataclass(frozen=True, slots=True)
class Given:
    option: Option
    # The variable, or the file and key.
    origin: str
    text: str = field(repr=False)
    # Set when the value can be read again from a file.
    source: Secret | None = None

    def secret(self) -> Secret:
        if self.option.kind is kinds.LOCATION:
            return Secret(self.origin, path=Path(self.text.strip()))
        return self.source or Secret(self.origin, self.text)


# By the field that each one sets.
Layer = dict[str, Given]


@dataclass
class Scope:
    """What one source says about one port, or about all of them."""

    settings: Layer = field(default_factory=dict)
    properties: Layer = field(default_factory=dict)
    # By the option's field: `connection_config`, `consumer_config` or `producer_config`.
    blocks: dict[str, Layer] = field(default_factory=dict)

    def block_layers(self, side: Side | None) -> list[Layer]:
        own = {"inlet": "consumer_config", "outlet": "producer_config", None: ""}[side]
        return [self.blocks.get("connection_config", {}), self.blocks.get(own, {})]


@dataclass
class Source:
    """The environment, or `streamlet.conf`."""

    shared: Scope = field(default_factory=Scope)
    ports: dict[tuple[Side, str], Scope] = field(default_factory=dict)
    # The topic of each table.
    tables: dict[str, Layer] = field(default_factory=dict)
    # Each parameter's origin and value.
    parameters: dict[str, tuple[str, object]] = field(default_factory=dict, repr=False)

    def port(self, side: Side, name: str) -> Scope:
        return self.ports.setdefault((side, name), Scope())


def check_port_name(name: str, origin: str, report: Report) -> bool:
    if not (legal := _PORT_NAME.fullmatch(name) is not None):
        report.problem(f"{origin}: a port's name is a letter and up to 62 of a-z, 0-9 and '-'")
    return legal


def find_option(spelt: str, options: dict[str, Option]) -> tuple[Option, bool] | None:
    """The option with this name, and whether the name asks for it from a file."""
    if spelt in options:
        return options[spelt], False
    option = options.get(spelt.removesuffix("_FILE"))
    if option and option.kind in (kinds.SECRET, kinds.PROPERTIES):
        return option, True
    return None


def given(option: Option, from_file: bool, origin: str, text: str) -> Given:
    source = Secret(origin, path=Path(text.strip())) if from_file else None
    return Given(option, origin, text, source)


def add(layer: Layer, entry: Given, report: Report) -> None:
    # Templates leave unused values empty. Java gives that a meaning for one property only.
    if not entry.text.strip() and entry.option.field != "verify_host_name":
        return
    earlier = layer.setdefault(entry.option.field, entry)
    if earlier.text != entry.text:
        report.problem(f"{entry.origin}: sets the same thing as {earlier.origin}; keep one")
    number, kind = entry.text.strip(), entry.option.kind
    if kind in (kinds.DURATION, kinds.DURATION_OR_OFF) and _LIKELY_SECONDS.fullmatch(number):
        report.warn(f"{entry.origin}: {number} is in milliseconds; for seconds, write {number}s")


def add_property(
    layer: Layer,
    name: str,
    text: str,
    origin: str,
    side: Side | None,
    report: Report,
    source: Secret | None = None,
) -> None:
    found = find_option(spelling(name), KNOWN)
    if found is None or (found[0].name.endswith(".handler.class") and not service_of(text)):
        # Java's own OAuth handler asks for what happens here anyway.
        if text.strip() and not text.strip().endswith(".OAuthBearerLoginCallbackHandler"):
            report.warn(f"{origin}: {_explain_unused(name)}")
        return
    option, from_file = found
    if side and option.side not in (None, side):
        report.warn(f"{origin}: has no effect on an {side}")
    elif source and not from_file:
        add(layer, Given(option, origin, text, source), report)
    else:
        add(layer, given(option, from_file, origin, text), report)


def _explain_unused(name: str) -> str:
    if why := why_no_effect(name):
        return f"has no effect: {why}"
    dotted = name.lower().replace("_", ".")
    names = (option.name for option in KNOWN.values() if not option.reason)
    return f"is not a property that has an effect here{did_you_mean(dotted, names)}"


def read_block(block: Given, side: Side | None, report: Report) -> Layer:
    """Java properties text, from a variable or from the file that it names."""
    layer: Layer = {}
    try:
        properties = parse_properties(block.secret().text())
    except CredentialsError as error:
        report.problem(str(error))
        return layer
    except ValueError as error:
        report.problem(f"{block.origin}: {error}")
        return layer
    for name, text in properties.items():
        origin = f"{block.origin}: {name}"
        option = KNOWN.get(spelling(name))
        if option is None and not (text and (_PROPERTY_NAME.fullmatch(name) or name == "retries")):
            # This may be part of a key or a password, so it is not named.
            report.warn(
                f"{block.origin}: a line that sets no property is ignored; "
                "to continue a value, end its line with a backslash"
            )
        elif _SECOND_PROPERTY.search(text) and not (option and option.kind is kinds.SECRET):
            report.problem(f"{origin}: another property follows it; put each on its own line")
        else:
            path = block.source.path if block.source else None
            source = Secret(origin, path=path, property_name=name) if path else None
            add_property(layer, name, text, origin, side, report, source)
    return layer


class Values:
    """The winner for each field, parsed. Later layers win, and a bad value is reported."""

    def __init__(self, layers: Iterable[Layer], report: Report, side: Side | None = None) -> None:
        self._given: Layer = {}
        self._ranks: dict[str, int] = {}
        self._parsed: dict[str, Any] = {}
        for rank, layer in enumerate(layers):
            for name, entry in layer.items():
                if entry.option.side in (None, side):
                    self._given[name] = entry
                    self._ranks[name] = rank
        for name, entry in self._given.items():
            try:
                self._parsed[name] = parse(entry)
            except ValueError as error:
                report.problem(str(error))

    def __contains__(self, name: str) -> bool:
        """Whether it has a good value."""
        return name in self._parsed

    def written(self, name: str) -> bool:
        """Whether it was set at all, if only to something bad."""
        return name in self._given

    def get(self, name: str, default: Any = None) -> Any:
        return self._parsed.get(name, default)

    def origin(self, name: str) -> str:
        return self._given[name].origin

    def rank(self, name: str) -> int:
        return self._ranks.get(name, -1)

    def fields_of(self, settings_class: Any, **defaults: Any) -> dict[str, Any]:
        """The values that are fields of this dataclass."""
        names = settings_class.__dataclass_fields__
        return defaults | {name: value for name, value in self._parsed.items() if name in names}


def parse(entry: Given) -> Any:
    kind, text = entry.option.kind, entry.text.strip()
    if kind in (kinds.SECRET, kinds.LOCATION):
        return entry.secret()
    try:
        return kind.parse(text)
    except ValueError:
        message = f"{entry.origin}: must be {kind.expected}"
    if _SAFE_TO_QUOTE.fullmatch(text) and kind not in (kinds.EXTENSIONS, kinds.ENDPOINT):
        message += f", not '{text}'"
    elif text[0] in "\"'":
        message += ", without the quotes"
    if entry.option.reason:
        message += f": {entry.option.reason}"
    raise ValueError(message)
