"""Finding the contract that a person means by a path or a name."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from sidecar.contracts.errors import ContractError
from sidecar.contracts.listing import Side
from sidecar.contracts.model import Contract, current_of
from sidecar.contracts.naming import Reference, split_fragment
from sidecar.contracts.odcs.reading import is_contract_file
from sidecar.contracts.schemas import load_schema
from sidecar.contracts.schemas.load import SUFFIXES
from sidecar.contracts.store.store import Store, contract_at


def _names_a_file(text: str) -> bool:
    is_path = "/" in text or "#" in text or os.path.isfile(text)
    return is_path or (text.lower().endswith(SUFFIXES) and not text.endswith("schema"))


def find_contract(text: str, store: Store) -> Contract:
    return contract_at(Path(text), lenient=True) if _names_a_file(text) else store.get(text)


def find_sides(old: str, new: str, store: Store) -> tuple[Side, Side, list[Contract]]:
    """The two that `check` compares, and the history of the first if it is published."""
    found: list[Side] = []
    problems = []
    for text in (old, new):
        file, message = split_fragment(Path(text)) if _names_a_file(text) else (None, "")
        try:
            if file and not is_contract_file(file):
                found.append(load_schema(file, message=message))
            else:
                found.append(find_contract(text, store))
        except ContractError as error:
            problems += error.problems
    if problems:
        raise ContractError(dict.fromkeys(problems))
    before, after = found
    if not (isinstance(before, Contract) and before.digest):
        return before, after, []
    published = Store(os.path.normpath(before.path / "../../..")).history(before.dataset)
    if not _names_a_file(old) and (named := Reference.parse(old)).version is None:
        # As in publishing, it is the latest of the draft's own major that counts.
        covered = [each for each in published if named.covers(each.version)]
        own = (
            x for x in covered if isinstance(after, Contract) and x.schema_name == after.schema_name
        )
        before = [*(x for x in covered if x.schema_name == before.schema_name), *own][-1]
    return before, after, published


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
