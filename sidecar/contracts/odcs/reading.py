"""From an ODCS file to a `Contract`, with all of its problems at once."""

import os
import re
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from sidecar.contracts.commitments import Commitment, parse_commitment
from sidecar.contracts.compatibility import Mode
from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import misfit, unknown_field
from sidecar.contracts.freshness import time_field
from sidecar.contracts.model import Contract, Status
from sidecar.contracts.naming import Version, checked_dataset
from sidecar.contracts.odcs import standard
from sidecar.contracts.odcs.nodes import Node
from sidecar.contracts.odcs.quality import Quality, mistyped, read_quality
from sidecar.contracts.schemas import Schema, read_document
from sidecar.text.files import UnreadableFile
from sidecar.text.names import did_you_mean, nearest

MODE_PROPERTY = "compatibilityMode"
_NAME = r"[a-z0-9][a-z0-9-]*"
_PORT = re.compile(rf"{_NAME}\.{_NAME}\.{_NAME}")
_STREAMLET = re.compile(rf"{_NAME}\.{_NAME}")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|/")

Choice = TypeVar("Choice", bound=StrEnum)


def load_contract(path: str | os.PathLike[str]) -> Contract:
    """Read and validate an ODCS file and its schema. Raises `ContractError` with every problem."""
    root = _root(Path(path))
    standard.check(root)
    contract, quality = _read(root, Path(path))
    problems = []
    # A contract that names no schema file has already been reported, and stands in for one.
    if contract.schema_path != contract.path:
        try:
            _check_fields(quality, contract.schema)
            _check_logical_types(root["schema"][0], contract.schema)
            with root["slaProperties"].reporting():
                time_field(contract)
        except ContractError as error:
            problems = error.problems
    if problems := root.problems() + problems:
        raise ContractError(problems)
    return contract


def load_published(path: Path) -> Contract:
    """Read a contract that was validated when it was published, and has not changed since."""
    root = _root(path)
    contract, _ = _read(root, path)
    if problems := root.problems():
        raise ContractError(problems)
    return contract


def is_contract_file(path: Path) -> bool:
    """Tells a contract from a bare schema, which can be YAML or JSON too."""
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return False
    try:
        value = read_document(path).value
    except UnreadableFile as error:
        raise ContractError(str(error)) from None
    return _looks_like_odcs(value)


def checked_port(path: str) -> str:
    if not _PORT.fullmatch(path):
        raise ContractError(f"{path!r} is not PIPELINE.STREAMLET.PORT")
    return path


def _looks_like_odcs(value: object) -> bool:
    return isinstance(value, dict) and bool({"apiVersion", "kind", "team"} & value.keys())


def _root(path: Path) -> Node:
    try:
        document = read_document(path)
    except UnreadableFile as error:
        raise ContractError(str(error)) from None
    if not _looks_like_odcs(document.value):
        raise ContractError(
            f"{path}: is not a data contract: an ODCS file has apiVersion and kind: DataContract"
        )
    return Node(document, [], document.value)


def _read(root: Node, path: Path) -> tuple[Contract, Quality]:
    """Where there is a problem it is reported, and the contract holds a stand-in."""
    if root["apiVersion"].text.startswith("v2"):
        root["apiVersion"].report("only ODCS 3.x is supported")
    name = root["name"] if root["name"].text else root["id"]
    with name.reporting():
        checked_dataset(name.text)
    version = Version(0, 0, 0)
    if root["version"].value is not None:
        with root["version"].reporting():
            version = Version.parse(root["version"].text)
    topic = root["schema"][0]
    quality = read_quality(topic)
    custom = _custom_properties(root)
    absent = root["customProperties"]["absent"]
    contract = Contract(
        dataset=name.text,
        version=version,
        status=_choice(root["status"], "status", Status.DRAFT),
        owner=_owner(root),
        mode=_choice(custom.get(MODE_PROPERTY, absent), MODE_PROPERTY, Mode.FULL),
        description=root["description"]["purpose"].text or topic["description"].text,
        topic=topic["physicalName"].text or None,
        expectations=tuple(dict.fromkeys(found for _, found in quality.expectations)),
        unchecked=tuple(quality.unchecked),
        commitments=_commitments(root["slaProperties"]),
        writers=_paths(custom.get("writers", absent), _PORT, "PIPELINE.STREAMLET.PORT"),
        readers=_paths(custom.get("readers", absent), _PORT, "PIPELINE.STREAMLET.PORT"),
        upstream=_paths(custom.get("upstream", absent), _STREAMLET, "PIPELINE.STREAMLET"),
        path=path,
        schema_path=_schema_path(root, path) or path,
        document=root.value,
    )
    return contract, quality


def _choice(node: Node, name: str, default: Choice) -> Choice:
    if node.value is None:
        return default
    choices = {choice.casefold(): choice for choice in type(default)}
    # Every mode here is checked against all earlier versions, which registries call transitive.
    text = node.text.casefold().removesuffix("_transitive")
    if text not in choices:
        hint = did_you_mean(text, choices.values()) or f"; use {', '.join(choices.values())}"
        node.report(f"{name} cannot be {node.text!r}{hint}")
    return choices.get(text, default)


def _custom_properties(root: Node) -> dict[str, Node]:
    custom: dict[str, Node] = {}
    for entry in root["customProperties"]:
        name = entry["property"].text
        if name == MODE_PROPERTY and name in custom:
            entry.report(f"{name} is given twice")
        custom[name] = entry["value"]
    if MODE_PROPERTY not in custom:
        # A misspelt mode would silently mean FULL.
        for name, value in custom.items():
            if nearest(name, [MODE_PROPERTY]) and value.text.upper() in Mode.__members__:
                value.report(f"the property {name!r} has no effect; did you mean {MODE_PROPERTY}?")
    return custom


def _owner(root: Node) -> str:
    team = root["team"]
    # In ODCS 3.0 the team is itself the list of members.
    listed = team if isinstance(team.value, list) else team["members"]
    members = [member for member in listed if member["username"].text]
    present = [member for member in members if not member["dateOut"].text]
    owners = [member for member in present if "owner" in member["role"].text.casefold()]
    if owners:
        return owners[0]["username"].text
    if not team["name"].text:
        team.report("there is no owner: give team.members an entry with a username and role: owner")
    return team["name"].text


def _commitments(entries: Node) -> tuple[Commitment, ...]:
    commitments: list[Commitment] = []
    for entry in entries:
        with entry.reporting():
            keys = ("property", "value", "unit", "description", "element")
            found = parse_commitment(*(entry[key].text for key in keys))
            if found.amount and any(found.name == other.name for other in commitments):
                raise ContractError(f"{found.name} is given twice")
            commitments.append(found)
    return tuple(commitments)


def _paths(node: Node, shape: re.Pattern[str], spelled: str) -> tuple[str, ...]:
    entries = [node] if node.text else list(node)
    for entry in entries:
        if not shape.fullmatch(entry.text):
            entry.report(f"{entry.text!r} is not {spelled}")
    return tuple(entry.text for entry in entries)


def _schema_path(root: Node, path: Path) -> Path | None:
    topics = list(root["schema"])
    if len(topics) > 1:
        topics[1].report("a contract describes one dataset, so schema has one entry")
    definitions = root["schema"][0]["authoritativeDefinitions"]
    urls = [entry["url"] for entry in definitions if entry["type"].text == "implementation"]
    if len(urls) != 1 or not urls[0].text:
        definitions.report(
            "name one schema file: schema[0].authoritativeDefinitions needs one entry with "
            "type: implementation and the file's path as its url"
        )
        return None
    if _URL.match(urls[0].text) or "\0" in urls[0].text:
        urls[0].report("give the schema file's path from the contract's folder; nothing is fetched")
        return None
    schema_path = path.parent / urls[0].text.replace("\\", "/")
    if schema_path == path:
        urls[0].report("the url names the contract itself, and not its schema")
    elif not os.path.lexists(schema_path):
        urls[0].report(f"there is no schema file {schema_path}; the url is relative to this file")
        return None
    return schema_path


def _check_fields(quality: Quality, schema: Schema) -> None:
    real = {field.path for field in schema.fields}
    unknown: list[str] = []
    for node, path in quality.fields:
        # One wrong name is one problem, whatever lies below it.
        if path not in real and not _is_below(path, unknown):
            node.report(unknown_field(path, schema))
            unknown.append(path)
    for node, expectation in quality.expectations:
        if not _is_below(expectation.field, unknown) and (problem := misfit(expectation, schema)):
            node.report(problem)


def _check_logical_types(topic: Node, schema: Schema) -> None:
    for node, field in mistyped(topic, schema):
        declared = node["logicalType"]
        declared.report(
            f"{field.path} has logicalType {declared.text}, but is {field.type} in "
            f"{schema.path.name}; write logicalType: {field.json_type}"
        )


def _is_below(path: str, parents: list[str]) -> bool:
    return any(f"{path}.".startswith((f"{parent}.", f"{parent}[")) for parent in parents)
