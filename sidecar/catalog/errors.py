"""The one error of this package."""

from collections.abc import Iterable


class CatalogError(ValueError):
    """The catalog cannot be made, asked or written. `problems` holds every reason found."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(self.problems))
