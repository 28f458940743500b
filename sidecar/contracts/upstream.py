"""What a blueprint says about the way to a topic: its gates, and its time limits."""

import graphlib
from collections.abc import Iterator
from dataclasses import dataclass

from sidecar.blueprint import Pipeline, Streamlet, Topic
from sidecar.config.variables import setting_variable
from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import Expectation
from sidecar.contracts.gate import PASSED_OUTLET, gate_rules, given, is_gate
from sidecar.contracts.rules import parse_rules
from sidecar.descriptor import Port
from sidecar.text.units import parse_duration


@dataclass(frozen=True)
class Route:
    """Streamlets in the order that a record passes them, and the sum of their batch timeouts."""

    streamlets: tuple[str, ...] = ()
    seconds: float = 0.0


def port_named(streamlet: Streamlet, name: str) -> Port:
    declared = streamlet.descriptor
    ports = (*declared.inlets, *declared.outlets, *declared.tables)
    return next(port for port in ports if port.name == name)


def parameters(streamlet: Streamlet) -> dict[str, object]:
    defaults = {parameter.key: parameter.default for parameter in streamlet.descriptor.parameters}
    return {**defaults, **streamlet.parameters}


def duration_setting(streamlet: Streamlet, key: str) -> float | None:
    """None if `--conf` does not set it, or turns it off."""
    try:
        return parse_duration(streamlet.sidecar_settings.get(setting_variable(key), "")) or None
    except ValueError:
        return None


class Upstream:
    """Everything that feeds one topic, directly or not."""

    def __init__(self, pipeline: Pipeline, topic: Topic) -> None:
        self._pipeline = pipeline
        self._topic = topic
        self.notes: list[str] = []
        self.streamlets: dict[str, Streamlet] = {}
        waiting = [port.streamlet for port in topic.producers]
        while waiting:
            if (name := waiting.pop(0)) not in self.streamlets:
                self.streamlets[name] = pipeline.streamlets[name]
                waiting += self._feeders(name)

    def expectations(self) -> list[Expectation]:
        """Those that a record has met on every way to the topic."""
        gates = {
            name: self._rules(streamlet)
            for name, streamlet in reversed(self.streamlets.items())
            if is_gate(streamlet.descriptor)
        }
        kept = []
        for rule in dict.fromkeys(rule for rules in gates.values() for rule in rules):
            enforcers = {name for name, rules in gates.items() if rule in rules}
            if self._has_way_round(enforcers):
                self.notes.append(f"left out '{rule}': records can reach the topic without it")
            else:
                kept.append(rule)
        return kept

    def slowest_route(self) -> Route | None:
        """None if records can go round in a loop, so that no time is the longest."""
        order = graphlib.TopologicalSorter({name: self._feeders(name) for name in self.streamlets})
        routes: dict[str, Route] = {}
        try:
            for name in order.static_order():
                before = _slowest([routes[feeder] for feeder in self._feeders(name)])
                timeout = duration_setting(self.streamlets[name], "batch-timeout") or 0.0
                routes[name] = Route((*before.streamlets, name), before.seconds + timeout)
        except graphlib.CycleError:
            return None
        return _slowest([routes[port.streamlet] for port in self._topic.producers])

    def _has_way_round(self, enforcers: set[str]) -> bool:
        """Whether a record can arrive without leaving one of these gates by its good outlet."""
        waiting, seen = [self._topic], {self._topic.id}
        while waiting:
            topic = waiting.pop()
            if not topic.producers:
                return True
            for name, port in topic.producers:
                if name in enforcers:
                    if port == PASSED_OUTLET:
                        continue
                    return True
                sources = list(self._sources(name))
                if not sources:
                    return True
                waiting += [source for source in sources if source.id not in seen]
                seen.update(source.id for source in sources)
        return False

    def _rules(self, gate: Streamlet) -> tuple[Expectation, ...]:
        values = parameters(gate)
        try:
            own = parse_rules(given(values, "rules"))
        except ContractError as error:
            raise ContractError(f"the gate {gate.name}: {why}" for why in error.problems) from None
        if not given(values, "contract"):
            return own
        schema_name = port_named(gate, PASSED_OUTLET).contract.schema_name
        try:
            return gate_rules(schema_name, values, gate.directory).expectations
        except ContractError as error:
            # It may be the very contract being drafted, or a path inside an image.
            self.notes.append(f"the contract of the gate {gate.name} was not read: {error}")
            return own

    def _sources(self, name: str) -> Iterator[Topic]:
        """Not its tables: a record looks a row up, and does not come that way."""
        streamlet = self._pipeline.streamlets[name]
        for inlet in streamlet.descriptor.inlets:
            yield self._pipeline.topics[streamlet.topics[inlet.name]]

    def _feeders(self, name: str) -> list[str]:
        return [port.streamlet for topic in self._sources(name) for port in topic.producers]


def _slowest(routes: list[Route]) -> Route:
    return max(routes, key=lambda route: route.seconds, default=Route())
