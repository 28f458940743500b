"""The limit on work that makes every comparison end."""


class TooHard(Exception):
    """The comparison has to be given up. The message says why."""


class Budget:
    """Work is counted, not timed, so that every machine reaches the same verdict."""

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int = 1) -> None:
        self.left -= steps
        if self.left < 0:
            raise TooHard("the schemas have too many combinations to work through")
