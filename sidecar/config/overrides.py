"""A blueprint's `flow.streamlets.<name>.sidecar` block, as variables."""

from collections.abc import Mapping

from sidecar.config import kinds
from sidecar.config.conf_file import SECTIONS
from sidecar.config.layers import Layer, Values, add, add_property, find_option, given
from sidecar.config.options import GLOBAL_OPTIONS, PORT_OPTIONS
from sidecar.config.problems import Report
from sidecar.config.variables import (
    SIDES,
    Side,
    as_text,
    flatten,
    port_variable,
    setting_variable,
    spelling,
)
from sidecar.text.names import did_you_mean

_FROM_THE_BLUEPRINT = (
    "pipeline",
    "streamlet",
    "descriptor",
    "config-dir",
    "contract-formats",
    "bootstrap-servers",
    "topic",
)


def sidecar_variables(block: Mapping[str, object]) -> dict[str, str]:
    """Raises ConfigError, each of whose problems starts with the key at fault."""
    report = Report()
    variables = {}
    for key, value in flatten(block).items():
        text = as_text(value)
        match key.split(".", 2):
            case ["inlets" | "outlets" as section, port, rest]:
                _check(key, rest, text, SECTIONS[section], report)
                variables[port_variable(SECTIONS[section], port, rest)] = text
            case _:
                _check(key, key, text, None, report)
                variables[setting_variable(key)] = text
    report.raise_problems()
    return variables


def _check(key: str, name: str, text: str, side: Side | None, report: Report) -> None:
    options = PORT_OPTIONS[side] if side else GLOBAL_OPTIONS
    layer: Layer = {}
    if name.startswith("kafka."):
        add_property(layer, name.removeprefix("kafka."), text, key, side, report)
    elif (found := find_option(spelling(name), options)) is None:
        hint = did_you_mean(name, (option.name for option in options.values()))
        report.problem(f"{key}: is not a sidecar setting{hint}")
    elif found[0].name in _FROM_THE_BLUEPRINT:
        report.problem(f"{key}: comes from the blueprint, and cannot be set here")
    elif found[0].kind is not kinds.PROPERTIES:
        add(layer, given(*found, key, text), report)
    for each in SIDES:
        Values([layer], report, each)
