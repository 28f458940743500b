"""From a bundled JSON Schema to formulas, one for each keyword."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sidecar.contracts.compatibility.json_schema.budget import Budget
from sidecar.contracts.compatibility.json_schema.declared import Assumption, assume
from sidecar.contracts.compatibility.json_schema.formats import NUMBER_FORMATS, format_formula
from sidecar.contracts.compatibility.json_schema.formulas import (
    FALSE,
    NUMBERS,
    TRUE,
    UNBOUNDED,
    Formula,
    Op,
    all_of,
    any_of,
    every,
    kind,
    make,
    negate,
    never,
    one_of_values,
)
from sidecar.contracts.compatibility.json_schema.unevaluated import (
    declared_keys,
    unevaluated_items,
    unevaluated_properties,
)
from sidecar.contracts.compatibility.json_schema.unions import outline
from sidecar.contracts.schemas.json_validator import exact
from sidecar.contracts.schemas.keywords import Node, target, type_names

_KINDS_OF_TYPE = {"number": NUMBERS, "boolean": ("true", "false")}
_SIZED = {"Length": "string", "Items": "array", "Properties": "object"}

# One rule of one schema: the schema's id, the keyword, and which of its entries.
RuleId = tuple[int, str, Any]


@dataclass(frozen=True)
class Rule:
    keyword: str
    formula: Formula
    entry: Any = None
    child: Node | None = None


class Translator:
    """`excuses` lets more values through single rules, to look past findings already made."""

    def __init__(
        self, root: Node, budget: Budget, excuses: dict[RuleId, Formula] | None = None
    ) -> None:
        self.root = root
        self.budget = budget
        self._excuses = excuses or {}
        self._formulas: dict[tuple[int, bool], Formula] = {}
        self._rules: dict[tuple[int, bool], list[Rule]] = {}

    def formula(self, node: Node, declared_only: bool = False) -> Formula:
        if isinstance(node, bool):
            return TRUE if node else FALSE
        key = (id(node), declared_only)
        if key not in self._formulas:
            placeholder = self._formulas[key] = Formula(Op.RECURSE, ())
            rules = self._rules[key] = [
                Rule(
                    rule.keyword,
                    any_of(rule.formula, self._excuse(node, rule.keyword, rule.entry)),
                    rule.entry,
                    rule.child,
                )
                for rule in self._translate(node, declared_only)
            ]
            self.budget.spend(1 + len(rules))
            whole = any_of(all_of(*(rule.formula for rule in rules)), self._excuse(node, "", None))
            placeholder.args = (whole,)
            self._formulas[key] = whole
        return self._formulas[key]

    def rules(self, node: dict[str, Any]) -> list[Rule]:
        self.formula(node)
        return self._rules[id(node), False]

    def _excuse(self, node: Node, keyword: str, entry: Any) -> Formula:
        return self._excuses.get((id(node), keyword, entry), FALSE)

    def _translate(self, node: dict[str, Any], declared_only: bool) -> Iterator[Rule]:
        assumption = assume(self.root, node) if declared_only else Assumption()

        def inner(child: Node) -> Formula:
            return self.formula(child, id(child) in assumption.inside)

        yield from (Rule(key, one) for key in node if (one := _assertion(node, key)))
        yield from self._object_rules(node, inner)
        yield from self._array_rules(node, inner)
        yield from self._combining_rules(node, inner)
        if assumption.names is not None:
            others = negate(declared_keys(assumption.names, assumption.patterns))
            yield Rule("declared", make(Op.PROPERTIES, others, FALSE))

    def _object_rules(
        self, node: dict[str, Any], inner: Callable[[Node], Formula]
    ) -> Iterator[Rule]:
        properties, patterns = node.get("properties", {}), node.get("patternProperties", {})
        for name, child in properties.items():
            yield Rule("properties", every(Op.PROPERTY, name, inner(child)), name, child)
        for name in node.get("required", ()):
            yield Rule("required", make(Op.HAS, name), name)
        for pattern, child in patterns.items():
            formula = every(Op.PROPERTIES, make(Op.PATTERN, pattern), inner(child))
            yield Rule("patternProperties", formula, pattern, child)
        if (child := node.get("additionalProperties")) is not None:
            excused = self._excuse(node, "additional names", None)
            others = negate(any_of(declared_keys(properties, patterns), excused))
            yield Rule(
                "additionalProperties", every(Op.PROPERTIES, others, inner(child)), None, child
            )
        if (child := node.get("propertyNames")) is not None:
            yield Rule("propertyNames", make(Op.PROPERTIES, negate(inner(child)), FALSE))
        if "unevaluatedProperties" in node:
            yield Rule("unevaluatedProperties", unevaluated_properties(self, node))
        for name, needed in node.get("dependentRequired", {}).items():
            for other in needed:
                formula = any_of(negate(make(Op.HAS, name)), make(Op.HAS, other))
                yield Rule("dependentRequired", formula, (name, other))
        for name, child in node.get("dependentSchemas", {}).items():
            yield Rule(
                "dependentSchemas", any_of(never(make(Op.HAS, name)), inner(child)), name, child
            )

    def _array_rules(
        self, node: dict[str, Any], inner: Callable[[Node], Formula]
    ) -> Iterator[Rule]:
        prefix = node.get("prefixItems", ())
        for index, child in enumerate(prefix):
            yield Rule("prefixItems", every(Op.ITEMS, index, index + 1, inner(child)), index, child)
        if (child := node.get("items")) is not None:
            yield Rule("items", every(Op.ITEMS, len(prefix), UNBOUNDED, inner(child)), None, child)
        if "contains" in node:
            wanted = inner(node["contains"])
            none = make(Op.ITEMS, 0, UNBOUNDED, negate(wanted))
            if least := int(node.get("minContains", 1)):
                yield Rule(
                    "contains", make(Op.AT_LEAST, least, wanted) if least > 1 else never(none)
                )
            if "maxContains" in node:
                most = int(node["maxContains"])
                yield Rule(
                    "maxContains", never(make(Op.AT_LEAST, most + 1, wanted)) if most else none
                )
        if "unevaluatedItems" in node:
            yield Rule("unevaluatedItems", unevaluated_items(self, node))

    def _combining_rules(
        self, node: dict[str, Any], inner: Callable[[Node], Formula]
    ) -> Iterator[Rule]:
        if "$ref" in node:
            child = target(self.root, node["$ref"])
            yield Rule("$ref", inner(child), None, child)
        for index, child in enumerate(node.get("allOf", ())):
            yield Rule("allOf", inner(child), index, child)
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                yield Rule(keyword, any_of(*map(inner, node[keyword])))
        if "oneOf" in node:
            yield Rule("only one", self._at_most_one(node["oneOf"]))
        if "not" in node:
            yield Rule("not", negate(self.formula(node["not"])))
        if "if" in node:
            condition = self.formula(node["if"])
            for keyword, otherwise in (("then", negate(condition)), ("else", condition)):
                if keyword in node:
                    child = node[keyword]
                    yield Rule(keyword, any_of(otherwise, inner(child)), None, child)

    def _at_most_one(self, branches: list[Node]) -> Formula:
        self.budget.spend(len(branches) ** 2 // 4)
        outlined = [(outline(self.root, one), negate(self.formula(one))) for one in branches]
        return all_of(
            *(
                any_of(fails, all_of(*(b for its, b in outlined[:index] if not own.excludes(its))))
                for index, (own, fails) in enumerate(outlined)
            )
        )


def of_types(names: Iterable[str]) -> Formula:
    return kind(*(one for name in names for one in _KINDS_OF_TYPE.get(name, [name])))


def _assertion(node: dict[str, Any], keyword: str) -> Formula | None:
    """The formula of a keyword that holds no subschema."""
    value = node[keyword]
    match keyword:
        case "type":
            return of_types(type_names(node))
        case "enum" | "const":
            return one_of_values(value if keyword == "enum" else [value])
        case "minimum" | "exclusiveMinimum":
            return make(Op.ABOVE, exact(value), keyword == "minimum")
        case "maximum" | "exclusiveMaximum":
            return never(make(Op.ABOVE, exact(value), keyword != "maximum"))
        case "multipleOf":
            return make(Op.MULTIPLE, exact(value))
        case "minLength" | "minItems" | "minProperties":
            return make(Op.MIN_SIZE, _SIZED[keyword[3:]], int(value))
        case "maxLength" | "maxItems" | "maxProperties":
            return never(make(Op.MIN_SIZE, _SIZED[keyword[3:]], int(value) + 1))
        case "pattern":
            return make(Op.PATTERN, value)
        case "format":
            types = set(type_names(node)) - {"null"}
            numeric = types <= {"integer", "number"} if types else value in NUMBER_FORMATS
            return format_formula(value, NUMBERS if numeric else ("string",))
        case "contentEncoding" | "contentMediaType":
            return make(Op.LABEL, ("string",), f"{keyword} {value}")
        case "uniqueItems" if value:
            return make(Op.UNIQUE)
    return None
