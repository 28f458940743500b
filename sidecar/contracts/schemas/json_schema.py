"""Loading JSON Schema: any draft and any number of files become one 2020-12 schema.

The bundle's only references are `#` and `#/$defs/NAME`. So whatever uses it has one dialect to
know, and no reference that a validator could fetch.
"""

import re
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote, urldefrag, urljoin

import jsonschema
from referencing import Registry, Resource, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from sidecar.contracts.schemas import json_slips, keywords
from sidecar.contracts.schemas.fields import describe
from sidecar.contracts.schemas.json_validator import closest_error
from sidecar.contracts.schemas.keywords import Node
from sidecar.contracts.schemas.model import Schema, SchemaError, SchemaKind, join_path
from sidecar.contracts.schemas.patterns import python_pattern
from sidecar.contracts.schemas.sources import Sources
from sidecar.text.files import UnreadableFile
from sidecar.text.json_text import Location
from sidecar.text.names import did_you_mean

MAX_OBJECTS = 20_000

_VALIDATORS: dict[int, Any] = {
    2020: jsonschema.Draft202012Validator,
    2019: jsonschema.Draft201909Validator,
    7: jsonschema.Draft7Validator,
    6: jsonschema.Draft6Validator,
    4: jsonschema.Draft4Validator,
}
_DRAFT_URI = re.compile(r"https?://json-schema\.org/(?:draft[-/]0?(\d+)(?:-\d\d)?/)?schema#?")
_FIRST_DRAFT = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
_KEPT_AS_THEY_ARE = keywords.ASSERTIONS | keywords.ANNOTATIONS
# A file's own check has covered what these point at.
_CHECKED_POINTER = re.compile(r"(/(\$defs|definitions|properties)/[^/]*)*")


def load(sources: Sources) -> Schema:
    bundle = _Bundler(sources).bundle()
    return describe(SchemaKind.JSON_SCHEMA, sources.path, sources.files, bundle, bundle)


@dataclass(frozen=True)
class _Place:
    path: Path
    location: Location
    draft: int
    declared: bool  # Whether `$schema` names the draft, rather than our guess.

    @property
    def specification(self) -> Specification[Any]:
        return specification_with(_VALIDATORS[self.draft].META_SCHEMA["$schema"])


class _Bundler:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._places: dict[int, _Place] = {}
        self._resources: dict[Path, Resource[Any]] = {}
        self._references: dict[int, str] = {}
        self._definitions: dict[str, Node] = {}
        self._waiting: list[tuple[str, Any, Any]] = []
        self._dynamic_anchors: dict[object, list[dict[str, Any]]] = {}
        self._following = ("", sources.path)

    def bundle(self) -> Node:
        resource = self._open(self._sources.path, None)
        self._root = resource.contents
        if isinstance(self._root, dict) and (cause := json_slips.describes_no_record(self._root)):
            self._refuse(self._root, cause)
        self._base = urljoin(self._sources.path.as_uri(), resource.id() or "").rstrip("#")
        registry: Registry[Any] = Registry(retrieve=self._retrieve)  # type: ignore[call-arg]
        resolver = registry.with_resource(self._base, resource).resolver(self._base)
        self._references[id(self._root)] = "#"
        root = self._convert(self._root, resolver)
        while self._waiting:
            name, node, resolver = self._waiting.pop()
            self._definitions[name] = self._convert(node, resolver)
        if isinstance(root, bool):
            return root
        root = {"$schema": _VALIDATORS[2020].META_SCHEMA["$id"], **root}
        if self._definitions:
            root["$defs"] = self._definitions
        self._refuse_loops(root)
        return root

    def _refuse(self, node: object, cause: str, *inside: str | int) -> NoReturn:
        raise SchemaError(self._problem(self._places[id(node)], cause, *inside)) from None

    def _problem(self, place: _Place, cause: str, *inside: str | int) -> str:
        document, location = self._sources.document(place.path), (*place.location, *inside)
        where = f"{join_path(location)}: " if location else ""
        return f"{document.source}, line {document.line(*location)}: {where}{cause}"

    def _open(self, path: Path, referrer: _Place | None) -> Resource[Any]:
        if path in self._resources:
            return self._resources[path]
        value = self._sources.document(path).value
        objects = list(_objects(value, ()))
        place = _Place(path, (), 2020, False)
        if len(objects) + len(self._places) > MAX_OBJECTS:
            raise SchemaError(self._problem(place, f"holds more than {MAX_OBJECTS:,} objects"))
        if isinstance(value, dict) and "$schema" in value:
            named = _DRAFT_URI.fullmatch(str(value["$schema"]))
            if not named or int(named[1] or 7) not in _VALIDATORS:
                cause = "names no draft we know: 4, 6, 7, 2019-09 or 2020-12"
                raise SchemaError(self._problem(place, cause, "$schema"))
            candidates = [_Place(path, (), int(named[1] or 7), bool(named[1]))]
        elif referrer and referrer.declared:
            candidates = [_Place(path, (), referrer.draft, True)]
        else:
            candidates = [_Place(path, (), draft, False) for draft in (2020, 7, 4)]
        place = self._check(value, candidates)
        for location, node in objects:
            self._places[id(node)] = _Place(path, location, place.draft, place.declared)
            for keyword in ("$dynamicAnchor", "$recursiveAnchor"):
                if isinstance(node.get(keyword), str | bool):
                    self._dynamic_anchors.setdefault(node[keyword], []).append(node)
        self._resources[path] = place.specification.create_resource(value)
        return self._resources[path]

    def _check(self, value: object, candidates: list[_Place]) -> _Place:
        """The first reading under which `value` is a valid schema."""
        attempts = []
        for place in candidates:
            validator = _VALIDATORS[place.draft]
            errors = validator(validator.META_SCHEMA).iter_errors(value)
            problems = {}
            for error in map(closest_error, errors):
                where = tuple(error.absolute_path)
                problems[where] = self._problem(place, _explain(error), *where)
            if not problems:
                return place
            attempts.append(list(problems.values()))
        raise SchemaError(min(attempts, key=len)[:50])

    def _retrieve(self, uri: str) -> Resource[Any]:
        reference, origin = self._following
        for resource in self._resources.values():
            if (resource.id() or "").rstrip("#") == uri:
                return resource
        # Schemas that are published side by side refer to each other by their full ids.
        folder = urljoin(self._base, ".")
        if not folder.startswith("file:") and reference.startswith(folder):
            reference, origin = reference.removeprefix(folder), self._sources.path
        path = self._sources.follow(unquote(reference), origin)
        return self._open(path, self._places[id(self._resources[origin].contents)])

    def _follow(self, node: dict[str, Any], keyword: str, resolver: Any) -> str:
        """The bundle's own reference for `node[keyword]`."""
        reference = node[keyword]
        try:
            file, fragment = urldefrag(reference)
            self._following = (file, self._places[id(node)].path)
            found = resolver.lookup(reference)
        except (Unresolvable, AttributeError, TypeError, ValueError) as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, SchemaError | UnreadableFile):
                cause = cause.__cause__ or cause.__context__
            if isinstance(cause, SchemaError):
                raise cause from None
            why = cause or "there is nothing there"
            self._refuse(node, f"cannot follow {reference!r}: {why}", keyword)
        contents = found.contents
        if not isinstance(contents, dict | bool):
            self._refuse(node, f"{reference!r} does not point at a schema", keyword)
        anchor = {"$dynamicRef": fragment, "$recursiveRef": True}.get(keyword)
        rivals = self._dynamic_anchors.get(anchor, []) if anchor else []
        if len(rivals) > 1 and any(rival is contents for rival in rivals):
            # The outermost anchor wins, which is one and the same only if it is the root's.
            if not any(rival is self._root for rival in rivals):
                self._refuse(node, "has more than one possible target; use $ref", keyword)
            return "#"
        if id(contents) not in self._references:
            if place := self._places.get(id(contents)):
                unknown_to_draft = place.draft <= 7 and "$defs" in fragment
                if unknown_to_draft or not _CHECKED_POINTER.fullmatch(fragment):
                    self._check(contents, [place])
            name = re.sub(r"[^\w.-]", "_", reference.rsplit("/", 1)[-1], flags=re.ASCII)
            while name in self._definitions:
                name += f"_{len(self._definitions)}"
            self._definitions[name] = True
            self._references[id(contents)] = f"#/$defs/{name}"
            self._waiting.append((name, contents, found.resolver))
        return self._references[id(contents)]

    def _pattern(self, node: dict[str, Any], pattern: str, *inside: str) -> str:
        try:
            return python_pattern(pattern)
        except ValueError as error:
            self._refuse(node, f"is not a valid regular expression: {error}", *inside)

    def _convert(self, node: Any, resolver: Any) -> Node:
        if isinstance(node, bool):
            return node
        if not isinstance(node, dict):
            raise SchemaError(f"{self._sources.name(self._sources.path)}: {node!r} is no schema")
        place = self._places[id(node)]
        if slip := json_slips.ignored_by_mistake(node):
            key, cause = slip
            self._refuse(node, cause, key)

        def convert(child: Any) -> Node:
            if not isinstance(child, dict):
                return self._convert(child, resolver)
            resource = place.specification.create_resource(child)
            return self._convert(child, resolver.in_subresource(resource))

        result: dict[str, Any] = {}
        references = []
        for key, value in _modernised(node, place).items():
            if key in ("$ref", "$dynamicRef", "$recursiveRef"):
                references.append({"$ref": self._follow(node, key, resolver)})
            elif key == "pattern":
                result[key] = self._pattern(node, value, key)
            elif key == "patternProperties":
                result[key] = {self._pattern(node, p, key, p): convert(value[p]) for p in value}
            elif key in keywords.ONE_SCHEMA:
                result[key] = convert(value)
            elif key in keywords.SCHEMA_LIST:
                result[key] = [convert(child) for child in value]
            elif key in keywords.SCHEMA_MAP:
                result[key] = {name: convert(child) for name, child in value.items()}
            elif key in _KEPT_AS_THEY_ARE:
                result[key] = value
        if len(references) > 1:
            result["allOf"] = [*result.get("allOf", ()), *references[1:]]
        return result | references[0] if references else result

    def _refuse_loops(self, root: dict[str, Any]) -> None:
        """A schema may hold itself, but one that is itself would keep a validator busy for ever."""
        named = {"#": root} | {f"#/$defs/{name}": one for name, one in self._definitions.items()}
        graph = {
            name: [one["$ref"] for one in keywords.layers(root, node, ("$ref",)) if "$ref" in one]
            for name, node in named.items()
        }
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            names = [name.removeprefix("#/$defs/") for name in reversed(error.args[1])]
            self._refuse(self._root, f"references go round in a circle: {' -> '.join(names)}")


def _modernised(node: dict[str, Any], place: _Place) -> dict[str, Any]:
    """The keywords of `node` that count in its draft, as 2020-12 spells them."""
    if "$ref" in node and place.draft <= 7 and place.declared:
        return {key: node[key] for key in node if key == "$ref" or key in keywords.ANNOTATIONS}
    node = {key: value for key, value in node.items() if _FIRST_DRAFT.get(key, 0) <= place.draft}
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node["additionalItems"]
    if place.draft <= 7 or not place.declared:
        for name, needs in node.get("dependencies", {}).items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            node[keyword] = {**node.get(keyword, {}), name: needs}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag):
            node[flag] = node.pop(bound)
    # Kafka Connect's converter gives what a value means, such as a time's unit, as its title.
    if str(node.get("title")).startswith(("io.debezium.", "org.apache.kafka.connect.")):
        node.setdefault("format", f"{node['title']} {node.get('connect.parameters', '')}".strip())
    return node


def _objects(value: object, location: Location) -> Any:
    if isinstance(value, dict):
        yield location, value
        for key, child in value.items():
            yield from _objects(child, (*location, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _objects(child, (*location, index))


def _explain(error: Any) -> str:
    value, expected = error.instance, error.validator_value
    if error.validator == "enum":
        hint = did_you_mean(value, expected) if isinstance(value, str) else ""
        return f"{repr(value)[:60]} is not one of {', '.join(expected)}{hint}"
    if error.validator == "type":
        wanted = " or ".join([expected] if isinstance(expected, str) else expected)
        wanted = wanted.replace("object or boolean", "a schema (an object)")
        return f"must be {wanted}, not {keywords.type_of(value)}"
    return str(error.message)[:200]
