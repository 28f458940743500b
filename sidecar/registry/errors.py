"""A bad value is a ValueError, and a registry's failure is not.

So a streamlet that sets bad records aside does not do that to good ones during an outage.
"""


class RegistryError(Exception):
    """The registry is not set up, cannot be reached, or refused. It holds no secret."""


class Refused(RegistryError):
    """The registry answered, and did not do what was asked."""


class NotFound(Refused):
    """The registry has no such subject, version or schema."""


class BadValue(ValueError):
    """A value is not in its format, or does not fit its schema. The message quotes none of it."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        # It reads on from "the value".
        self.problem = problem

    def __str__(self) -> str:
        return f"the value {self.problem}"


class AvroError(BadValue):
    """A value is not Avro, or does not fit its schema. The message quotes none of its data."""


def needs_extra(what: str, extra: str) -> str:
    return f"{what} needs the {extra} extra: in the checkout, run pip install '.[{extra}]'"
