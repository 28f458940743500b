"""Finding the contract that a person means by a path or a name."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from sidecar.contracts.errors import ContractError
from sidecar.contracts.model import Contract, current_of, open_schema
from sidecar.contracts.odcs.reading import is_contract_file, load_contract
from sidecar.contracts.schemas import Schema
from sidecar.contracts.store import Store
from sidecar.contracts.store.records import CONTRACT_FILE

_SUFFIXES = (".yaml", ".yml", ".json", ".avsc", ".proto", ".graphql", ".graphqls", ".gql")


def _names_a_file(text: str) -> bool:
    return "/" in text or text.lower().endswith(_SUFFIXES) or os.path.isfile(text)


def find_contract(text: str, store: Store) -> Contract:
    return contract_at(Path(text)) if _names_a_file(text) else store.get(text)


def find_contracts_or_schemas(texts: Iterable[str], store: Store) -> list[Contract | Schema]:
    found: list[Contract | Schema] = []
    problems = []
    for text in texts:
        try:
            is_schema = _names_a_file(text) and not is_contract_file(Path(text))
            found.append(open_schema(Path(text)) if is_schema else find_contract(text, store))
        except ContractError as error:
            problems += error.problems
    if problems:
        raise ContractError(dict.fromkeys(problems))
    return found


def contract_at(path: Path) -> Contract:
    """A file inside a store is read through it, so that an edit or a deprecation is seen."""
    version = Path(os.path.abspath(path)).parent
    store = Store(os.path.normpath(path / ".." / ".." / ".."))
    if path.name == CONTRACT_FILE and store.exists():
        return store.get(f"{version.parent.name}@{version.name}")
    return load_contract(path)


def validate_paths(paths: Iterable[Path]) -> tuple[list[Contract], list[str]]:
    """The good contracts in these files and stores, and the problems of all the others."""
    valid, problems = [], []
    for path in paths:
        try:
            found, damage = _folder(path) if path.is_dir() else ([contract_at(path)], [])
        except ContractError as error:
            found, damage = [], error.problems
        valid += found
        problems += damage
    return valid, problems


def current_majors(store: Store) -> tuple[list[Contract], list[str]]:
    """The current version of each schema name, and the problems of any damaged dataset."""
    published, problems = _everything(store)
    majors = itertools.groupby(published, lambda contract: contract.schema_name)
    return [current_of(versions) for _, versions in majors], problems


def _folder(path: Path) -> tuple[list[Contract], list[str]]:
    store = Store(path)
    if not store.exists() and (draft := min(path.glob("*.y*ml"), default=None)):
        raise ContractError(f"{path} is not a contract store; name each file, such as {draft}")
    return _everything(store)


def _everything(store: Store) -> tuple[list[Contract], list[str]]:
    published, problems = [], []
    for dataset in store.datasets():
        try:
            published += store.history(dataset)
        except ContractError as error:
            problems += error.problems
    return published, problems
