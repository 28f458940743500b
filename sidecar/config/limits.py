"""Settings that depend on each other.

A default gives way to whatever was set, so changing one setting alone is not an error. Two that
were both set and cannot both hold are one.
"""

from dataclasses import replace

from sidecar.config.kinds import INT32_MAX
from sidecar.config.layers import Values
from sidecar.config.problems import Report
from sidecar.config.settings import MESSAGE_ENVELOPE_BYTES, MIB, Inlet, Settings
from sidecar.text.units import format_duration, format_size

_LONGEST = INT32_MAX // 1000


def fit_sizes(settings: Settings, values: Values, report: Report) -> Settings:
    record, message = settings.record_max_bytes, settings.message_max_bytes
    buffer = settings.buffer_max_bytes
    if "record_max_bytes" in values:
        message = values.get("message_max_bytes", max(message, record + MESSAGE_ENVELOPE_BYTES))
        buffer = values.get("buffer_max_bytes", max(buffer, record))
        for name, room in (
            ("message_max_bytes", message - MESSAGE_ENVELOPE_BYTES),
            ("buffer_max_bytes", buffer),
        ):
            if record > room:
                report.problem(
                    f"{values.origin('record_max_bytes')}: {format_size(record)} is more than "
                    f"the {format_size(room)} that {values.origin(name)} leaves for a record"
                )
    else:
        record = min(message - MESSAGE_ENVELOPE_BYTES, buffer)
    return replace(
        settings,
        record_max_bytes=record,
        message_max_bytes=message,
        buffer_max_bytes=buffer,
        decompress_max_bytes=values.get("decompress_max_bytes", buffer),
        emits_max_bytes=values.get("emits_max_bytes", max(settings.emits_max_bytes, record)),
    )


def memory_limit(settings: Settings) -> int:
    """The bytes that the process stays under. "Memory" in docs/delivery.md says why."""
    return (
        96 * MIB
        + 2 * settings.buffer_max_bytes
        + 4 * settings.emits_max_bytes
        + 2 * settings.decompress_max_bytes
        + 8 * settings.message_max_bytes
    )


def fit_inlet(inlet: Inlet, settings: Settings, values: Values, report: Report) -> Inlet:
    def cap(name: str, default: int, *limits: tuple[int, str]) -> int:
        most, variable = min(limits)
        if values.get(name, 0) > most:
            report.warn(f"{values.origin(name)}: lowered to {format_size(most)} to fit {variable}")
        return min(int(values.get(name, default)), most)

    buffer = (settings.buffer_max_bytes, "FLOW_BUFFER_MAX_BYTES")
    message = (settings.message_max_bytes - MESSAGE_ENVELOPE_BYTES, "FLOW_MESSAGE_MAX_BYTES")
    # By default no one batch or fetch fills the buffer, and a batch can emit more than it got.
    batch = min(
        inlet.batch_max_bytes, settings.buffer_max_bytes // 4, settings.emits_max_bytes // 4
    )
    fetch = min(inlet.fetch_max_bytes, settings.buffer_max_bytes // 4)

    heartbeat, session = _ordered(
        ("heartbeat_interval", inlet.heartbeat_interval),
        ("session_timeout", inlet.session_timeout),
        values,
        report,
    )
    fetch_wait, request_timeout = _ordered(
        ("fetch_max_wait", inlet.fetch_max_wait),
        ("request_timeout", inlet.connection.request_timeout),
        values,
        report,
    )
    return replace(
        inlet,
        batch_max_bytes=cap("batch_max_bytes", batch, buffer, message),
        fetch_max_bytes=cap("fetch_max_bytes", fetch, buffer),
        heartbeat_interval=heartbeat,
        session_timeout=session,
        fetch_max_wait=fetch_wait,
        connection=replace(inlet.connection, request_timeout=request_timeout),
        rebalance_timeout=_rebalance_timeout(inlet, settings, heartbeat, values, report),
    )


def _ordered(
    shorter: tuple[str, float], longer: tuple[str, float], values: Values, report: Report
) -> tuple[float, float]:
    (short_name, short), (long_name, long) = shorter, longer
    if short_name not in values:
        return min(short, long / 3), long
    if long_name not in values:
        return short, min(max(long, short * 3), _LONGEST)
    if short >= long:
        report.problem(
            f"{values.origin(short_name)}: {format_duration(short)} must be less than "
            f"{values.origin(long_name)}, which is {format_duration(long)}"
        )
    return short, long


def _rebalance_timeout(
    inlet: Inlet, settings: Settings, heartbeat: float, values: Values, report: Report
) -> float:
    if "rebalance_timeout" not in values:
        # A member hears of a rebalance at its next heartbeat, and only then starts to drain.
        return min(max(inlet.rebalance_timeout, 2 * (settings.drain_time + heartbeat)), _LONGEST)
    if inlet.rebalance_timeout <= settings.drain_time:
        report.problem(
            f"{values.origin('rebalance_timeout')}: {format_duration(inlet.rebalance_timeout)} "
            f"must be more than the drain time, {format_duration(settings.drain_time)}, or a "
            "rebalance would take a partition while its batch is finishing; "
            "raise it, or lower FLOW_SHUTDOWN_TIMEOUT"
        )
    return inlet.rebalance_timeout
