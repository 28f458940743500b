"""The one error that the local tools raise for a user to read."""


class LocalError(Exception):
    """Something outside the program is wrong. Each problem is a line that names its cause."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = list(problems)
