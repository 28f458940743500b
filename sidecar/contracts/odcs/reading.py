"""From an ODCS file to a `Contract`, with all of its problems at once."""

import os
import re
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from sidecar.contracts.commitments import Commitment, measure, with_unit
from sidecar.contracts.compatibility import Mode
from sidecar.contracts.errors import ContractError, reading_files
from sidecar.contracts.expectations import unknown_field
from sidecar.contracts.freshness import age_limits
from sidecar.contracts.model import Contract, Status
from sidecar.contracts.naming import Version, checked_dataset, is_dataset, split_fragment
from sidecar.contracts.odcs import standard
from sidecar.contracts.odcs.dataset import Dataset
from sidecar.contracts.odcs.nodes import Kind, Node
from sidecar.contracts.schemas import read_document
from sidecar.contracts.schemas.json_validator import UUID
from sidecar.text.names import did_you_mean, nearest

MODE_PROPERTY = "compatibilityMode"
_NAME = r"[a-z0-9][a-z0-9-]*"
_PORT = re.compile(rf"{_NAME}\.{_NAME}\.{_NAME}")
_STREAMLET = re.compile(rf"{_NAME}\.{_NAME}")

Choice = TypeVar("Choice", bound=StrEnum)


def load_contract(path: str | os.PathLike[str], *, lenient: bool = False) -> Contract:
    """Read and validate an ODCS file and its schema. Raises `ContractError` with every problem.

    `orders.odcs.yaml#refunds` is one of the datasets of a file that has several. With `lenient`,
    what breaks the standard and has no bearing on the schema is among the contract's `flaws`.
    """
    file, wanted = split_fragment(Path(path))
    root = _root(file)
    standard.check(root, lenient)
    datasets = [Dataset(entry, file) for entry in list(root["schema"]) or [root["schema"][0]]]
    shared = _shared(root, file)
    contracts = [dataset.contract(shared) for dataset in datasets]
    problems = [problem for dataset in datasets for problem in dataset.check()]
    if len(contracts) > 1:
        root["schema"][1].report("a published contract has one entry in schema", Kind.LACK)
    elif not problems and not root.problems(Kind.REFUSAL):
        for limit in (each for each, field in age_limits(contracts[0]) if field is None):
            problem = unknown_field(limit.element, contracts[0].schema)
            root["slaProperties"].report(f"the element of {limit.name}: {problem}", Kind.LACK)
    if problems or root.problems(Kind.REFUSAL):
        raise ContractError([*root.problems(Kind.REFUSAL, Kind.FLAW), *problems])
    flaws, lacks = root.problems(Kind.FLAW), root.problems(Kind.LACK)
    named: dict[str, Contract] = {}
    for number, each in enumerate(contracts, 1):
        name = f"{each.entry}-{number}" if each.entry in named else each.entry
        named[name] = replace(each, entry=name, flaws=flaws, lacks=lacks)
    if not wanted:
        first, *others = named.values()
        return replace(first, datasets=(first, *others) if others else ())
    if wanted not in named:
        raise ContractError(f"{file} has no dataset {wanted!r}; it has {', '.join(named)}")
    return named[wanted]


def load_published(path: Path) -> Contract:
    """Read a contract that was validated when it was published, and has not changed since."""
    root = _root(path)
    contract = Dataset(root["schema"][0], path).contract(_shared(root, path))
    if problems := root.problems(Kind.REFUSAL):
        raise ContractError(problems)
    return contract


def is_contract_file(path: Path) -> bool:
    """Tells a contract from a bare schema, which can be YAML or JSON too."""
    with reading_files():
        is_document = path.suffix.lower() in (".yaml", ".yml", ".json")
        return is_document and _looks_like_odcs(read_document(path).value)


def checked_port(path: str) -> str:
    if not _PORT.fullmatch(path):
        raise ContractError(f"{path!r} is not PIPELINE.STREAMLET.PORT")
    return path


def _looks_like_odcs(value: object) -> bool:
    return isinstance(value, dict) and bool({"apiVersion", "kind", "team"} & value.keys())


def _root(path: Path) -> Node:
    with reading_files():
        document = read_document(path)
    if not _looks_like_odcs(document.value):
        raise ContractError(
            f"{path}: is not a data contract: an ODCS file has apiVersion and kind: DataContract"
        )
    return Node(document, [], document.value)


def _shared(root: Node, path: Path) -> dict[str, Any]:
    """What holds for all the file's datasets. Where there is a problem, it has a stand-in."""
    numbers = [*map(int, re.findall("[0-9]{1,9}", root["version"].text)), 0, 0, 0]
    if root["version"].value is not None:
        with root["version"].reporting(Kind.LACK):
            Version.parse(root["version"].text)
    custom, absent = _custom_properties(root), root["customProperties"]["absent"]
    owners, team = _owners(root["team"]), root["team"]["name"].text
    if not owners and not team:
        remedy = "give team.members an entry with a username and role: owner"
        root["team"].report(f"there is no owner: {remedy}", Kind.LACK)
    return {
        "dataset": _dataset(root),
        "version": Version(*numbers[:3]),
        "status": _choice(root["status"], "status", Status.DRAFT, Kind.LACK),
        "owner": owners[0] if owners else team,
        "owners": owners,
        "team": team,
        "mode": _choice(custom.get(MODE_PROPERTY, absent), MODE_PROPERTY, Mode.FULL, Kind.FLAW),
        "commitments": tuple(_commitment(root, entry) for entry in root["slaProperties"]),
        "writers": _paths(custom.get("writers", absent), _PORT, "PIPELINE.STREAMLET.PORT"),
        "readers": _paths(custom.get("readers", absent), _PORT, "PIPELINE.STREAMLET.PORT"),
        "upstream": _paths(custom.get("upstream", absent), _STREAMLET, "PIPELINE.STREAMLET"),
        "path": path,
        "document": root.value,
    }


def _dataset(root: Node) -> str:
    """The name is free text, so the id may be the one that a store can use."""
    name, key = root["name"] if root["name"].text else root["id"], root["id"].text
    if not is_dataset(name.text) and is_dataset(key) and not re.match(UUID, key):
        return key
    with name.reporting(Kind.LACK):
        checked_dataset(name.text)
    return name.text


def _choice(node: Node, name: str, default: Choice, kind: Kind) -> Choice:
    if node.value is None:
        return default
    choices = {choice.casefold(): choice for choice in type(default)}
    # Every mode here is checked against all earlier versions, which registries call transitive.
    text = node.text.casefold().removesuffix("_transitive")
    if text not in choices:
        hint = did_you_mean(text, choices.values()) or f"; use {', '.join(choices.values())}"
        node.report(f"{name} cannot be {node.text!r}{hint}", kind)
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


def _owners(team: Node) -> tuple[str, ...]:
    # In ODCS 3.0 the team is itself the list of members.
    members = team if isinstance(team.value, list) else team["members"]
    present = (member for member in members if not member["dateOut"].text)
    owners = (x["username"].text for x in present if "owner" in x["role"].text.casefold())
    return tuple(dict.fromkeys(filter(None, owners)))


def _commitment(root: Node, entry: Node) -> Commitment:
    name, text = entry["property"].text, with_unit(entry["value"].text, entry["unit"].text)
    amount, element = None, entry["element"].text or root["slaDefaultElement"].text
    with entry.reporting():
        name, amount = measure(name, text)
    return Commitment(name, text, amount, entry["description"].text, element)


def _paths(node: Node, shape: re.Pattern[str], spelled: str) -> tuple[str, ...]:
    entries = [node] if node.text else list(node)
    for entry in entries:
        if not shape.fullmatch(entry.text):
            entry.report(f"{entry.text!r} is not {spelled}")
    # Alerts put these into queries.
    return tuple(entry.text for entry in entries if shape.fullmatch(entry.text))
