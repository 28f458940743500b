"""Reading, publishing and deprecating.

_store.json                     the format
orders/1.0.0/contract.odcs.yaml
orders/1.0.0/orders.json        the schema, with the files it refers to
orders/1.0.0/_lock.json         their digests
orders/notices.json             deprecations, kept apart because a version never changes
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from sidecar.contracts.compatibility import Mode
from sidecar.contracts.errors import ContractError
from sidecar.contracts.evolution import check_change, require_room
from sidecar.contracts.model import Contract, Deprecation, Status, current_of
from sidecar.contracts.naming import Reference, Version, checked_dataset, is_version
from sidecar.contracts.odcs.reading import load_contract, load_published
from sidecar.contracts.schemas import Schema
from sidecar.contracts.store import disk, records
from sidecar.text.files import is_within
from sidecar.text.names import did_you_mean


@dataclass(frozen=True)
class Publication:
    """`created` is false if the store already held this very version.

    `previous` is the version before it in the same major. `upgrade_first` has "readers" or
    "writers" if the change works one way only, against any version of the major.
    """

    contract: Contract
    created: bool
    previous: Contract | None = None
    upgrade_first: tuple[str, ...] = ()


class Store:
    """A folder of published contracts. Every read checks the digests of what it returns.

    A `name` is a dataset (`orders`), a schema name (`orders.v1`) or a version (`orders@1.2.0`).
    Whatever goes wrong raises `ContractError`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def exists(self) -> bool:
        return (self.folder / records.MARK_FILE).exists()

    def datasets(self) -> list[str]:
        self._require_store()
        with self._disk_errors():
            names = [path.name for path in self.folder.iterdir() if self._versions(path)]
        return sorted(name for name in names if name[0].isalnum())

    def history(self, name: str) -> list[Contract]:
        """Every version that the name covers, oldest first. Empty if there is none."""
        reference = Reference.parse(name)
        self._require_store()
        with self._disk_errors():
            published = self._published(reference.dataset)
        return [contract for contract in published if reference.covers(contract.version)]

    def get(self, name: str) -> Contract:
        """The current version: the latest active one, or else the latest that is not retired."""
        found = self.history(name)
        if not found:
            raise ContractError(self._missing(Reference.parse(name)))
        return current_of(found)

    def next_version(self, name: str, schema: Schema, mode: Mode = Mode.FULL) -> Version:
        """The smallest version that could publish `schema` after the latest that `name` covers."""
        reference = Reference.parse(name)
        published = self.history(reference.dataset) if self.exists() else []
        majors = [old.version.major for old in published if reference.covers(old.version)]
        if not majors:
            return Version(1 if reference.major is None else reference.major, 0, 0)
        latest = [old for old in published if old.version.major == majors[-1]][-1]
        change = check_change(latest, schema, mode | latest.mode, False, published)
        return change.next_version or latest.version

    def publish(
        self,
        contract: Contract,
        *,
        strict: bool = False,
        dry_run: bool = False,
        before_commit: Callable[[Contract], object] | None = None,
    ) -> Publication:
        """Store a version for good, if its number and mode allow the change.

        `before_commit` is called once every check has passed, even for a version that is already
        there, while other publishers wait. If it raises, the store stays as it was.
        """
        name = f"{contract.dataset}/{contract.version}"
        # What an earlier release published stays publishable.
        if (contract.lacks or contract.flaws) and not os.path.exists(self.folder / name):
            raise ContractError([*contract.lacks, *contract.flaws])
        files = records.published_files(contract)
        if dry_run:
            with self._disk_errors():
                return self._admit(contract, files, strict)[0]
        with self._writing():
            with self._disk_errors():
                publication, latest = self._admit(contract, files, strict)
                if publication.created:
                    self._stage(name, files, records.Lock(records.digests(files), _now(), latest))
            if before_commit is not None:
                before_commit(contract)
            with self._disk_errors():
                if publication.created:
                    if not self.exists():
                        disk.commit(self.folder, records.MARK_FILE)
                    disk.commit(self.folder, name)
        return replace(publication, contract=self.get(str(contract)))

    def deprecate(
        self, name: str, *, reason: str, successor: str | None = None, retire: bool = False
    ) -> list[Contract]:
        """Mark a version, or a major with its future versions. Gives the versions now marked."""
        target = Reference.parse(name)
        status = Status.RETIRED if retire else Status.DEPRECATED
        self._require_store()
        with self._writing(), self._disk_errors():
            self._check_deprecation(target, status, reason, successor)
            successor = successor and str(Reference.parse(successor))
            notices = records.read_notices(self.folder / target.dataset)
            last = next((old for old in reversed(notices) if old.target == target), None)
            said = last and (last.status, last.deprecation.reason, last.deprecation.successor)
            if said != (status, reason, successor):
                deprecation = Deprecation(reason=reason, successor=successor, since=_now())
                notices.append(records.Notice(target, status, deprecation))
                file = f"{target.dataset}/{records.NOTICES_FILE}"
                disk.stage(self.folder, {file: records.notices_text(notices)})
                disk.commit(self.folder, file)
        return self.history(name)

    def _check_deprecation(
        self, target: Reference, status: Status, reason: str, successor: str | None
    ) -> None:
        current = self.get(str(target))
        if target.major is None:
            raise ContractError(f"name a major or a version: {current.schema_name} or {current}")
        if not reason.strip():
            raise ContractError("give a reason, which is what the readers will see")
        if current.status is Status.RETIRED and status is not Status.RETIRED:
            raise ContractError(f"{target} is already retired")
        if successor is not None:
            following = Reference.parse(successor)
            self.get(successor)
            if not any(
                other.status is Status.ACTIVE
                and not (following.dataset == target.dataset and target.covers(other.version))
                for other in self.history(successor)
            ):
                raise ContractError(f"{successor} cannot succeed {target}: it would not be active")

    def _admit(
        self, contract: Contract, files: dict[str, str], strict: bool
    ) -> tuple[Publication, Version | None]:
        """What publishing would do, and the dataset's latest version so far."""
        checked_dataset(contract.dataset)
        for other in self.datasets() if self.exists() else ():
            if other != contract.dataset and other.casefold() == contract.dataset.casefold():
                raise ContractError(f"{contract.dataset} differs from {other} only in case")
        published = self._published(contract.dataset)
        latest = published[-1].version if published else None
        major = [old for old in published if old.version.major == contract.version.major]
        if same := next((old for old in major if old.version == contract.version), None):
            if not self._is_same(same, contract, files):
                change = check_change(major[-1], contract, None, strict, published)
                name = change.next_schema_name
                renamed = "" if name == same.schema_name else f", under the new schema name {name}"
                raise ContractError(
                    f"{contract} is already published with other content, and a published version "
                    f"never changes; publish this as {change.next_version}{renamed}"
                )
            return Publication(same, created=False), latest
        if contract.status in (Status.DEPRECATED, Status.RETIRED):
            raise ContractError(f"{contract.path}: a new version cannot be {contract.status}")
        notices = records.read_notices(self.folder / contract.dataset)
        if _marked(contract, notices).status is Status.RETIRED:
            raise ContractError(f"{contract.schema_name} is retired, and takes no new versions")
        if not major:
            return Publication(contract, created=True), latest
        change = check_change(major[-1], contract, None, strict, published)
        require_room(contract, change)
        return Publication(contract, True, major[-1], change.upgrade_first), latest

    def _is_same(self, old: Contract, new: Contract, files: dict[str, str]) -> bool:
        if records.verified_lock(old.path.parent, self.folder).digests == records.digests(files):
            return True
        # The same contract in other words: keys in another order, or another release's YAML.
        stored = records.published_files(old) | {
            records.CONTRACT_FILE: files[records.CONTRACT_FILE]
        }
        return stored == files and old.document == {**new.document, "status": Status.ACTIVE.value}

    def _stage(self, name: str, files: dict[str, str], lock: records.Lock) -> None:
        version = {**files, records.LOCK_FILE: records.lock_text(lock)}
        texts = {f"{name}/{file}": text for file, text in version.items()}
        staging = disk.stage(self.folder, {**texts, records.MARK_FILE: records.MARK_TEXT})
        # What cannot be changed later must be known to stand on its own now.
        try:
            staged = load_published(staging / name / records.CONTRACT_FILE)
            _ = staged.schema
        except ContractError as error:
            lead = "the contract's files do not work once copied; refer to them by relative paths"
            raise ContractError([lead, *error.problems]) from None
        if name != f"{staged.dataset}/{staged.version}":
            raise ContractError(f"cannot store {staged} as {name}: change the file, and load it")

    def _published(self, dataset: str) -> list[Contract]:
        folder = self.folder / dataset
        if not is_within(folder, self.folder):
            raise ContractError(f"{folder} leads outside the store")
        versions = self._versions(folder)
        notices = records.read_notices(folder)
        contracts, problems = [], []
        for version in versions:
            try:
                contracts.append(_marked(self._read(dataset, version, versions), notices))
            except ContractError as error:
                problems += error.problems
        if problems:
            raise ContractError(problems)
        return contracts

    def _read(self, dataset: str, version: Version, versions: Sequence[Version]) -> Contract:
        folder = self.folder / dataset / str(version)
        lock = records.verified_lock(folder, self.folder)
        if lock.follows is not None and lock.follows not in versions:
            gone = folder.with_name(str(lock.follows))
            raise ContractError(f"{gone} was published and is now missing; {records.RESTORE}")
        contract = load_published(folder / records.CONTRACT_FILE)
        if (contract.dataset, contract.version) != (dataset, version):
            raise ContractError(f"{folder} holds {contract}: it was copied or renamed by hand")
        return replace(contract, digest=lock.digest, published_at=lock.published_at)

    def _versions(self, folder: Path) -> list[Version]:
        if not folder.is_dir():
            return []
        return sorted(map(Version.parse, filter(is_version, os.listdir(folder))))

    def _missing(self, reference: Reference) -> str:
        known = [contract.version for contract in self.history(reference.dataset)]
        if known:
            hint = f"; its versions are {', '.join(map(str, known))}"
        else:
            hint = did_you_mean(reference.dataset, self.datasets())
        return f"{reference} is not published in {self.folder}{hint}"

    def _require_store(self) -> None:
        if not self.exists():
            raise ContractError(
                f"{self.folder} is not a contract store: it has no {records.MARK_FILE}; "
                "the first 'flow contract publish' makes one"
            )
        records.check_mark(self.folder)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with ExitStack() as stack:
            with self._disk_errors():
                stack.enter_context(disk.exclusive(self.folder))
            yield

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = "is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise ContractError(f"{error.filename or self.folder}: {cause}") from None


def contract_at(path: Path, lenient: bool = False) -> Contract:
    """A file inside a store is read through it, so that an edit or a deprecation is seen."""
    version = Path(os.path.abspath(path)).parent
    store = Store(os.path.normpath(path / ".." / ".." / ".."))
    if path.name == records.CONTRACT_FILE and store.exists():
        return store.get(f"{version.parent.name}@{version.name}")
    return load_contract(path, lenient=lenient)


def _marked(contract: Contract, notices: Sequence[records.Notice]) -> Contract:
    """The contract under the notice that counts: the latest, though none undoes a retirement."""
    covering = [notice for notice in reversed(notices) if notice.target.covers(contract.version)]
    if not covering:
        return contract
    notice = max(covering, key=lambda notice: notice.status is Status.RETIRED)
    return replace(contract, status=notice.status, deprecation=notice.deprecation)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
