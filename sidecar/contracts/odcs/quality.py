"""The many ways in which ODCS states a rule."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sidecar.contracts import expectations as expect
from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import Expectation, Limit, Required, Unique, as_time
from sidecar.contracts.model import Rule
from sidecar.contracts.odcs.nodes import Node
from sidecar.contracts.odcs.properties import Naming, is_required, read_options, walk
from sidecar.contracts.schemas.keywords import BOUNDS, type_of
from sidecar.text.names import did_you_mean

# ODCS's library of metrics has no range, so that one is a custom check of this engine.
ENGINE = "streamlet-sidecar"
# The names that ODCS 3.0 gave its metrics.
_OLD_METRICS = {"nullCheck": "nullValues", "duplicateCount": "duplicateValues"}
_ADVISORY = ("info", "warn", "warning")
_MEASURED_BY = ("metric", "rule", "arguments", "validValues", "query", "engine", "implementation")


class Quality:
    """The rules of one entry of `schema`. What an inline schema says is not repeated here."""

    def __init__(self, entry: Node, name_of: Naming, is_inline: bool) -> None:
        self.properties = list(walk(entry, name_of))
        # Each with the place that says it.
        self.named = [(x["name"], path) for x, path in self.properties if path[-1] not in "]*"]
        self.expectations: list[tuple[Node, Expectation]] = []
        self.rules: list[Rule] = []
        self._paths = {x["name"].text: path for x, path in self.properties if "." not in path}
        for node, path in [(entry, ""), *self.properties]:
            with node.reporting():
                for found in self._from_keywords(node, path, is_inline) if path else ():
                    self.expectations.append((node, found))
            for rule in node["quality"]:
                self._add(rule, path)
        is_key = (x for x in self.properties if x[0]["primaryKey"].value is True)
        if keys := {path: node for node, path in is_key if "[]" not in path and "*" not in path}:
            first, *others = sorted(keys)
            self.expectations.append((keys[first], Unique(first, tuple(others))))

    def _from_keywords(self, node: Node, path: str, is_inline: bool) -> Iterator[Expectation]:
        keywords, rest = read_options(node)
        # Nothing here reads a time in another format.
        is_iso = str(rest.get("format", "yyyy-MM-dd")).startswith("yyyy-MM-dd")
        times = {k: rest.pop(k) for k in BOUNDS if is_iso and as_time(rest.get(k)) is not None}
        self.rules += [Rule(f"{path}: {key} {_shown(rest[key])}") for key in sorted(rest)]
        if is_required(node) and not is_inline:
            yield Required(path, if_parent="." in path)
        if node["unique"].value is True:
            yield Unique(path)
        keywords = times | ({} if is_inline else keywords)
        if "enum" in keywords:
            yield expect.one_of(path, keywords.pop("enum"))
        if "pattern" in keywords:
            yield expect.matching(path, keywords.pop("pattern"))
        if bounds := {key: keywords.pop(key) for key in BOUNDS if key in keywords}:
            yield _range(bounds, path)
        yield from (Required(f"{path}.{name}", True) for name in keywords.pop("required", ()))
        for key, value in (item for item in keywords.items() if item[1] is not False):
            yield Limit(path, f"{key} {_shown(value)}", {key: value})

    def _add(self, entry: Node, path: str) -> None:
        rule, found = _rule(entry, path), []
        columns = [x for x in entry["arguments"]["properties"] if x.text and not path]
        paths = [self._paths.get(column.text, column.text) for column in columns]
        self.named += zip(columns, paths, strict=True)
        with entry.reporting():
            found = list(_from_entry(entry, rule, path, sorted(paths)))
        self.expectations += [(entry, replace(x, is_advisory=rule.is_advisory)) for x in found]
        self.rules.append(rule._replace(is_checked=bool(found)))


def _rule(entry: Node, path: str) -> Rule:
    given, unit = entry.mapping, entry["unit"].text
    subject = {key: given[key] for key in _MEASURED_BY if key in given}
    # Without a measure, the words are the rule.
    subject = subject or {key: entry[key].text for key in ("name", "description")}
    limits = {key: value for key, value in given.items() if key.startswith("must")}
    words = [entry["name"].text, *map(_shown, subject.values())]
    words += [*(f"{key} {_shown(value)}" for key, value in limits.items()), unit]
    low, high = -math.inf, math.inf
    for key, limit in limits.items():
        match key.removeprefix("mustBe"), limit:
            case "Between", [int() | float() as low, int() | float() as high]:
                pass
            case "", int() | float():
                low = high = limit
            case "GreaterThan" | "GreaterOrEqualTo", int() | float():
                low = limit if "Equal" in key else math.nextafter(limit, math.inf)
            case "LessThan" | "LessOrEqualTo", int() | float():
                high = limit if "Equal" in key else math.nextafter(limit, -math.inf)
            case _:
                subject[key] = limit
    text = f"{path}: " * bool(path) + " ".join(dict.fromkeys(filter(None, words)))
    identity = json.dumps([path, subject], sort_keys=True)
    is_advisory = entry["severity"].text.casefold() in _ADVISORY
    return Rule(text or "a quality entry", identity, low, high, unit or "rows", is_advisory)


def _from_entry(entry: Node, rule: Rule, path: str, columns: list[str]) -> Iterator[Expectation]:
    if path and entry["engine"].text == ENGINE:
        for key in entry["implementation"].mapping.keys() - BOUNDS:
            raise ContractError(f"a range has no {key!r}{did_you_mean(key, BOUNDS)}")
        yield _range(entry["implementation"].mapping, path)
        return
    # Any other threshold is about a whole dataset, and cannot call one record bad.
    if not rule.low <= 0 <= rule.high < (1 if rule.unit == "rows" else 1e-300):
        return
    metric = entry["metric"].text or _OLD_METRICS.get(entry["rule"].text)
    arguments = entry["arguments"]
    values, pattern = arguments["validValues"].value, arguments["pattern"].value
    if metric == "duplicateValues" and (path or columns):
        yield Unique(path) if path else Unique(columns[0], tuple(columns[1:]))
    elif path and (metric == "nullValues" or (metric == "missingValues" and not arguments.value)):
        yield Required(path)
    elif path and metric == "invalidValues":
        if values is None and pattern is None:
            raise ContractError("invalidValues needs arguments.validValues or arguments.pattern")
        if isinstance(pattern, list | dict):
            raise ContractError("put the pattern in quotes")
        if values is not None:
            yield expect.one_of(path, (each.value for each in arguments["validValues"]))
        if pattern is not None:
            yield expect.matching(path, str(pattern))


def _range(bounds: dict[str, Any], path: str) -> Expectation:
    are_times = all(isinstance(x, str) and as_time(x) is not None for x in bounds.values())
    if not are_times and any(type_of(x) not in ("integer", "number") for x in bounds.values()):
        raise ContractError("a bound must be a number such as 1000 or -0.5, without quotes")
    return expect.in_range(path, bounds)


def _shown(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return " ".join(text.split())
