"""What to use in place of a deprecated contract, whose successor may have ended since."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sidecar.contracts.model import Contract, Status, current_of


@dataclass(frozen=True)
class Succession:
    """`name` is the first active successor, if any. `passed` says why those before it are not."""

    name: str | None
    contract: Contract | None
    passed: tuple[str, ...]


def succession(contract: Contract, history: Callable[[str], Sequence[Contract]]) -> Succession:
    """Follows each successor to the next. `history` is a store's, or acts like it."""
    passed: dict[str, str] = {}
    while (name := contract.deprecation and contract.deprecation.successor) and name not in passed:
        if not (versions := history(name)):
            passed[name] = f"{name} is not published"
            break
        contract = current_of(versions)
        if contract.status is Status.ACTIVE:
            return Succession(name, contract, tuple(passed.values()))
        passed[name] = f"{name} is {contract.status}"
    return Succession(None, None, tuple(passed.values()))
