"""Everything wrong with a configuration, gathered so that one run shows all of it."""

from collections.abc import Iterable

from sidecar.text.terminal import printable


class ConfigError(Exception):
    """Each problem names its variable, or its file and key."""

    def __init__(self, problems: Iterable[str], warnings: Iterable[str] = ()) -> None:
        self.problems = list(problems)
        # A misspelt variable is only a warning, but it often explains a problem.
        self.warnings = list(warnings)
        super().__init__("\n".join(self.problems))


class Report:
    """Says each thing once, though a shared setting is met again for every port."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.warnings: list[str] = []

    def problem(self, message: str) -> None:
        _add_once(self.problems, message)

    def warn(self, message: str) -> None:
        _add_once(self.warnings, message)

    def raise_problems(self) -> None:
        if self.problems:
            raise ConfigError(self.problems, self.warnings)


def _add_once(messages: list[str], message: str) -> None:
    if (line := printable(message)) not in messages:
        messages.append(line)
