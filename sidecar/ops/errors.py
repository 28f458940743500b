"""The errors that the commands raise for a user to read."""


class CommandError(Exception):
    """Something outside the program is wrong. Each problem is a line that names its cause."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = list(problems)


class NotAuthorized(CommandError):
    """Kafka refused for want of an ACL, so the request changed nothing."""
