"""One entry of an ODCS file's `schema`: its schema, in a file or inline, and its rules."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import Required, misfit, unknown_field
from sidecar.contracts.model import Contract, Rule, open_beside
from sidecar.contracts.naming import split_fragment
from sidecar.contracts.odcs.nodes import Kind, Node
from sidecar.contracts.odcs.properties import JSON_TYPES, inline_schema, physical_name
from sidecar.contracts.odcs.quality import Quality
from sidecar.contracts.schemas import Field, Schema
from sidecar.contracts.schemas.load import SUFFIXES
from sidecar.text.files import UnreadableFile, read_text

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|/|.*\0", re.DOTALL)


class Dataset:
    def __init__(self, entry: Node, path: Path) -> None:
        self._entry, self._path = entry, path
        self._file, self._message, self._unfetched = path, "", list[Rule]()
        self._find_file()
        self._is_inline = self._file == path
        self._quality = Quality(entry, self._name_of, self._is_inline)

    @cached_property
    def schema(self) -> Schema:
        if self._is_inline:
            return inline_schema(self._entry, self._path)
        return open_beside(self._path, self._file, self._message)

    def contract(self, shared: dict[str, Any]) -> Contract:
        entry, rules = self._entry, (*self._quality.rules, *self._unfetched)
        purpose = Node(entry.document, [], entry.document.value)["description"]["purpose"]
        return Contract(
            **shared,
            entry=entry["name"].text,
            description=purpose.text or entry["description"].text,
            topic=entry["physicalName"].text or None,
            properties={path: node.mapping for node, path in self._quality.properties},
            expectations=tuple(dict.fromkeys(found for _, found in self._quality.expectations)),
            rules=rules,
            unchecked=tuple(str(rule) for rule in rules if not rule.is_checked),
            schema_path=self._file,
            message=self._message,
            inline_schema=self.schema if self._is_inline else None,
        )

    def check(self) -> list[str]:
        """Reports what contradicts the schema, and gives the schema file's own problems."""
        if not os.path.lexists(self._file):
            return []
        try:
            schema = self.schema
        except ContractError as error:
            return error.problems
        kind = Kind.FLAW if self._is_inline else Kind.REFUSAL
        real, unknown = {field.path for field in schema.fields}, tuple[str, ...]()
        for node, path in self._quality.named:
            # One wrong name is one problem, whatever lies below it.
            if path not in real and not f"{path}.".startswith(unknown):
                node.report(unknown_field(path, schema), kind)
                unknown += f"{path}.", f"{path}["
        for node, each in self._quality.expectations:
            is_new = not (isinstance(each, Required) or f"{each.field}.".startswith(unknown))
            if is_new and (problem := misfit(each, schema)):
                node.report(problem, kind)
        for node, field in self.mistyped(schema):
            declared = node["logicalType"]
            problem = f"{field.path} has logicalType {declared.text}, but is {field.type} in"
            declared.report(
                f"{problem} {schema.path.name}; write logicalType: {field.json_type}", kind
            )
        return []

    def mistyped(self, schema: Schema) -> Iterator[tuple[Node, Field]]:
        """Each property whose `logicalType` contradicts the schema, with its field there."""
        fields = {field.path: field for field in schema.fields if field.json_type != "any"}
        for node, path in self._quality.properties:
            types = JSON_TYPES.get(node["logicalType"].text, [])
            fitting = types + ["integer"] * ("number" in types)
            if types and path in fields and fields[path].json_type not in fitting:
                yield node, fields[path]

    def _name_of(self, parent: str, node: Node) -> str:
        """The physical name, unless the schema file has only the other."""
        physical, name = physical_name(parent, node), node["name"].text
        if physical != name and not self._is_inline:
            with suppress(ContractError):
                paths = {f".{field.path}" for field in self.schema.fields}
                above = f".{parent}" * bool(parent)
                if f"{above}.{name}" in paths and f"{above}.{physical}" not in paths:
                    return name
        return physical

    def _find_file(self) -> None:
        definitions = self._entry["authoritativeDefinitions"]
        for url in (x["url"] for x in definitions if x["type"].text == "implementation"):
            file, message = split_fragment(self._path.parent / url.text.replace("\\", "/"))
            if _URL.match(url.text) or (self._entry["properties"].value and _is_code(file)):
                self._pass_over(url, file.name)
            elif self._file != self._path:
                url.report("a second schema file; the first is the one that counts")
            elif file == self._path:
                url.report("the url names the contract itself, and not its schema", Kind.REFUSAL)
            else:
                self._file, self._message = file, message
                if not os.path.lexists(file):
                    problem = f"there is no schema file {file}; the url is relative to this file"
                    url.report(problem, Kind.REFUSAL)

    def _pass_over(self, url: Node, name: str) -> None:
        if name.lower().endswith(SUFFIXES) and self._entry["properties"].value:
            self._unfetched.append(Rule(f"the schema at {url.text}, which is not fetched"))
        elif name.lower().endswith(SUFFIXES):
            remedy = "keep a copy beside the contract, and give its relative path"
            url.report(f"the schema is missing, as nothing is fetched; {remedy}", Kind.REFUSAL)


def _is_code(file: Path) -> bool:
    """An `implementation` may as well be what makes the data, such as SQL or a dbt model."""
    is_yaml, text = file.suffix.lower() in (".yaml", ".yml"), "models:"
    with suppress(UnreadableFile):
        text = read_text(file)
    is_schema = file.suffix.lower() in SUFFIXES or text.lstrip().startswith(("{", "["))
    return bool(re.search("^(models|sources):", text, re.MULTILINE)) if is_yaml else not is_schema
