"""A client id, which is what quotas go by, and how long each quota has made it wait."""

from dataclasses import dataclass

QUOTAS = ("produce", "fetch", "request")


@dataclass(slots=True)
class Throttle:
    until: float = 0.0
    total_seconds: float = 0.0


class ClientId:
    def __init__(self, name: str) -> None:
        self.name = name
        self.throttles = {quota: Throttle() for quota in QUOTAS}

    def throttled(self, quota: str, since: float, seconds: float) -> None:
        throttle = self.throttles[quota]
        # Several connections can wait at once, and that time counts once.
        throttle.total_seconds += max(0.0, since + seconds - max(since, throttle.until))
        throttle.until = max(throttle.until, since + seconds)
