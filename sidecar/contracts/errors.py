"""The one error of this package."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sidecar.text.files import UnreadableFile


class ContractError(ValueError):
    """A contract, or what was asked of one, is refused. `problems` holds every reason found."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(self.problems))


@contextmanager
def reading_files() -> Iterator[None]:
    try:
        yield
    except UnreadableFile as error:
        raise ContractError(str(error)) from None
