"""Sorting `FLOW_` variables into settings, ports, parameters and Kafka properties."""

import re
from collections.abc import Iterable, Mapping

from sidecar.config import kinds
from sidecar.config.layers import (
    Layer,
    Scope,
    Source,
    add,
    add_property,
    check_port_name,
    find_option,
    given,
    read_block,
)
from sidecar.config.options import GLOBAL_OPTIONS, PORT_OPTIONS, SETTINGS, TABLE_TOPIC, Option
from sidecar.config.problems import Report
from sidecar.config.properties import KNOWN
from sidecar.config.variables import SIDES, Side, port_variable, setting_variable, spelling
from sidecar.text.names import did_you_mean
from sidecar.text.service_links import linked_service

Port = tuple[Side, str]


def flow_variables(environ: Mapping[str, str], report: Report) -> dict[str, str]:
    """Ours, without those that Kubernetes sets for a Service whose name starts with `flow`."""
    variables = {}
    for name, text in sorted(environ.items()):
        # The registry's settings are for the streamlet, which may share our environment.
        if not name.startswith("FLOW_") or name.startswith("FLOW_REGISTRY_"):
            continue
        if service := linked_service(name, environ):
            report.warn(
                f"{service}_PORT and its like: ignored, as Kubernetes set them for the Service "
                f"{_lower(service)}; enableServiceLinks: false stops that"
            )
        else:
            variables[name] = text
    return variables


def early_settings(variables: Mapping[str, str], report: Report) -> Layer:
    """The sidecar's own settings, which say where the files that name its ports are."""
    layer: Layer = {}
    for name, text in variables.items():
        option = GLOBAL_OPTIONS.get(spelling(name).removeprefix("FLOW_"))
        if option and option in SETTINGS:
            add(layer, given(option, False, name, text), report)
    return layer


def read_environment(variables: Mapping[str, str], known: Iterable[Port], report: Report) -> Source:
    source = Source()
    ports = {*known, *_ports_with_topics(variables, report)}
    for name, text in variables.items():
        spelt = spelling(name).removeprefix("FLOW_")
        if spelt.startswith("PARAM_"):
            source.parameters[_lower(spelt.removeprefix("PARAM_"))] = (name, text)
        elif table := re.fullmatch(r"TABLE_(.+)_TOPIC", spelt):
            layer = source.tables.setdefault(_lower(table[1]), {})
            add(layer, given(TABLE_TOPIC, False, name, text), report)
        elif _belongs(spelt, GLOBAL_OPTIONS):
            _place(source.shared, spelt, name, text, None, report)
        elif found := _find_port(spelt, ports):
            (side, port), rest = found
            _place(source.port(side, port), rest, name, text, side, report)
        elif text.strip():
            hint = did_you_mean(spelt, _spellings(ports)).replace("mean ", "mean FLOW_")
            report.warn(f"{name}: is not a setting, and is ignored{hint}")
    return source


def _ports_with_topics(variables: Mapping[str, str], report: Report) -> Iterable[Port]:
    for name, text in variables.items():
        for side in SIDES:
            match = re.fullmatch(rf"FLOW_{side.upper()}_(.+)_TOPIC", spelling(name))
            if match and text.strip() and check_port_name(_lower(match[1]), name, report):
                yield side, _lower(match[1])


def _belongs(spelt: str, options: dict[str, Option]) -> bool:
    return spelt.startswith("KAFKA_") or find_option(spelt, options) is not None


def _find_port(spelt: str, ports: Iterable[Port]) -> tuple[Port, str] | None:
    """Names hold `_` too, so with ports `in` and `in-kafka` the best reading is chosen."""
    readings = []
    for side, port in ports:
        rest = spelt.removeprefix(spelling(f"{side}_{port}_"))
        if rest != spelt and _belongs(rest, PORT_OPTIONS[side]):
            exact = rest in PORT_OPTIONS[side] or rest.removeprefix("KAFKA_") in KNOWN
            readings.append((exact, len(port), (side, port), rest))
    return max(readings)[2:] if readings else None


def _place(
    scope: Scope, spelt: str, name: str, text: str, side: Side | None, report: Report
) -> None:
    found = find_option(spelt, PORT_OPTIONS[side] if side else GLOBAL_OPTIONS)
    if found is None:
        add_property(scope.properties, spelt.removeprefix("KAFKA_"), text, name, side, report)
        return
    entry = given(*found, name, text)
    add(scope.settings, entry, report)
    if entry.option.kind is kinds.PROPERTIES and text.strip():
        # One Secret's `connection-config` serves both sides, so it may hold either's properties.
        scope.blocks[entry.option.field] = read_block(entry, entry.option.side, report)


def _spellings(ports: Iterable[Port]) -> list[str]:
    names = [setting_variable(key) for key in GLOBAL_OPTIONS]
    names += [setting_variable(f"kafka.{key}") for key in KNOWN]
    names += [port_variable(side, port, key) for side, port in ports for key in PORT_OPTIONS[side]]
    return [name.removeprefix("FLOW_") for name in names]


def _lower(spelt: str) -> str:
    return spelt.lower().replace("_", "-")
