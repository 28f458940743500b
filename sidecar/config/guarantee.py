"""What exactly once needs of the other settings."""

from sidecar.config.layers import Values
from sidecar.config.problems import Report
from sidecar.config.settings import Inlet, Outlet, Settings
from sidecar.text.units import format_duration

# A transaction stays open for 100 ms and several round trips.
_SHORTEST_TIMEOUT = 1.0


def check_guarantee(settings: Settings, values: Values, report: Report) -> None:
    if not settings.is_exactly_once:
        for name in ("transactional_id_prefix", "transaction_timeout"):
            if name in values and ("guarantee" in values or not values.written("guarantee")):
                report.warn(
                    f"{values.origin(name)}: has no effect without FLOW_GUARANTEE=exactly-once"
                )
        return
    has_state = settings.store and settings.store.changelog
    origin = "the streamlet has state" if has_state else values.origin("guarantee")
    if settings.transaction_timeout < _SHORTEST_TIMEOUT:
        report.problem(
            f"{values.origin('transaction_timeout')}: must be at least 1s, "
            f"not {format_duration(settings.transaction_timeout)}"
        )
    every: list[Inlet | Outlet] = [*settings.inlets, *settings.outlets]
    ports = [port for port in every if port.connection.bootstrap_servers]
    for port in ports[1:]:
        both = f"the {_named(ports[0])} and the {_named(port)}"
        if not ports[0].connection.brokers & port.connection.brokers:
            report.problem(
                f"{origin}: exactly once needs all ports on one cluster, and {both} name no broker "
                "in common. If it is one cluster, give both the same bootstrap servers"
            )
        elif ports[0].connection.security != port.connection.security:
            report.problem(
                f"{origin}: a transaction has one principal, and {both} have different security "
                "settings. Give all ports the same"
            )
    for inlet in settings.inlets:
        if not inlet.read_committed:
            report.warn(
                f"{origin}: the inlet {inlet.name} has isolation.level=read_uncommitted, so it "
                "delivers the repeats of an aborted transaction upstream"
            )


def _named(port: Inlet | Outlet) -> str:
    return f"{type(port).__name__.lower()} {port.name}"
