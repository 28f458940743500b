"""Prometheus rules for a contract's SLA commitments, on the sidecars' metrics."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sidecar.contracts import commitments
from sidecar.contracts.commitments import Commitment, in_largest_unit
from sidecar.contracts.errors import ContractError
from sidecar.contracts.model import Contract
from sidecar.contracts.odcs.reading import checked_port
from sidecar.text.yaml_text import to_yaml

_ON_POD = "on (job, instance)"
_PLACE = "pipeline, streamlet, inlet"
_SETTLE = "5m"
_AT_INLET = "{{ $labels.pipeline }}.{{ $labels.streamlet }}.{{ $labels.inlet }}"


class AlertRules(NamedTuple):
    """A rule file, and a note for each commitment that it does not cover."""

    text: str
    notes: tuple[str, ...]


class _Alert(NamedTuple):
    name: str
    expression: str
    summary: str
    wait: str | None = None
    # For an expression whose result has no labels to say which streamlet it is about.
    labels: tuple[tuple[str, str], ...] = ()


class _Watched(NamedTuple):
    """Each as the parts of its path."""

    writers: list[list[str]]
    readers: list[list[str]]
    upstream: list[list[str]]


def alert_rules(
    contract: Contract, *, writers: Iterable[str] = (), readers: Iterable[str] = ()
) -> AlertRules:
    """`writers` and `readers`, as `pipeline.streamlet.port`, add to those the contract names."""
    all_writers = [*contract.writers, *map(checked_port, writers)]
    feeding = [*(port.rpartition(".")[0] for port in all_writers), *contract.upstream]
    groups = all_writers, [*contract.readers, *map(checked_port, readers)], feeding
    watched = _Watched(*([path.split(".") for path in dict.fromkeys(each)] for each in groups))
    rules, notes = [], []
    for commitment in contract.commitments:
        wanted = "reader" if commitment.name == commitments.RETENTION else "writer"
        if commitment.amount is None:
            notes.append(f"no rule for {commitment.name}: no metric of the sidecar measures it")
        elif commitment is not contract.commitment(commitment.name):
            notes.append(f"no rule for {commitment}: a stricter one has the rule")
        elif not (watched.readers if wanted == "reader" else watched.writers):
            notes.append(f"no rule for {commitment.name}: name a {wanted} with --{wanted}")
        else:
            found = _alerts(commitment.name, commitment.amount, watched)
            rules += [_rule(alert, contract, commitment) for alert in found]
    if not rules:
        raise ContractError(notes or f"{contract} has no SLA commitments, so there are no rules")
    group = {"name": f"contract-{contract.schema_name}", "rules": rules}
    return AlertRules(to_yaml({"groups": [group]}), tuple(notes))


def _alerts(name: str, amount: float, watched: _Watched) -> Iterator[_Alert]:
    if name == commitments.RETENTION:
        yield from _retention(amount, watched.readers)
    elif name == commitments.FRESHNESS:
        yield _freshness(amount, watched.writers)
    elif name == commitments.AVAILABILITY:
        yield from _availability(amount, watched.writers)
    elif name == commitments.TIME_TO_DETECT:
        stalled = _stalled(watched.upstream)
        yield _Alert("FlowContractStalled", f"{stalled} > {amount}", f"{_AT_INLET} is stalled")
    else:
        yield from _latency(amount, watched.upstream)


def _latency(seconds: float, upstream: list[list[str]]) -> Iterator[_Alert]:
    summary = f"{_AT_INLET} has held a record for too long"
    yield _Alert("FlowContractLatency", f"{_stalled(upstream)} > {seconds}", summary)
    lag = _of("flow_partition_lag", upstream)
    speed = _of("rate(flow_records_in_total%s[5m])", upstream)
    expression = f"sum by ({_PLACE}) ({lag})\n/ sum by ({_PLACE}) ({speed})\n> {seconds}"
    summary = f"{_AT_INLET} would take too long to work through its backlog"
    yield _Alert("FlowContractBacklog", expression, summary, _SETTLE)


def _freshness(seconds: float, writers: list[list[str]]) -> _Alert:
    # A range shorter than two scrapes holds no increase at all.
    window = _span(max(seconds, 120))
    written = _of(f"increase(flow_records_out_total%s[{window}])", writers, "outlet", window)
    # With no writer left there is no series either, and that is as stale as it gets.
    expression = f"(sum({written}) or vector(0)) == 0"
    return _Alert("FlowContractStale", expression, f"Nothing was written for {window}", "1m")


def _availability(fraction: float, writers: list[list[str]]) -> Iterator[_Alert]:
    for pipeline, streamlet in dict.fromkeys((path[0], path[1]) for path in writers):
        ready = f"(max({_of('flow_ready', [[pipeline, streamlet]])}) or vector(0))"
        expression = f"avg_over_time({ready}[1h:1m]) < {fraction}"
        summary = f"{pipeline}.{streamlet} was not ready for enough of the last hour"
        labels = ("pipeline", pipeline), ("streamlet", streamlet)
        yield _Alert("FlowContractAvailability", expression, summary, labels=labels)


def _retention(seconds: float, readers: list[list[str]]) -> Iterator[_Alert]:
    if seconds != math.inf:
        summary = f"{_AT_INLET} has been stalled for half of the time that records are kept"
        yield _Alert("FlowContractRetentionRisk", f"{_stalled(readers)} > {seconds / 2}", summary)
    lost = _of("increase(flow_lost_offsets_total%s[15m])", readers)
    summary = f"Records were removed before {_AT_INLET} read them"
    yield _Alert("FlowContractRecordsLost", f"sum by ({_PLACE}) ({lost}) > 0", summary)


def _stalled(paths: list[list[str]]) -> str:
    return f"max by ({_PLACE}, partition) ({_of('flow_partition_stalled_seconds', paths)})"


def _of(series: str, paths: list[list[str]], side: str = "inlet", window: str = "") -> str:
    """The series of these streamlets or ports. A `%s` marks where a port's selector goes.

    Only `flow_build_info` says which streamlet a pod runs. A `window` keeps the pods that have
    ended within it. The names are already checked, and hold nothing that needs escaping.
    """
    template = series if "%s" in series else series + "%s"
    parts = []
    for pipeline, streamlet, *port in paths:
        info = f'flow_build_info{{pipeline="{pipeline}", streamlet="{streamlet}"}}'
        if window:
            info = f"last_over_time({info}[{window}])"
        # An upgrade in place leaves two versions of one instance for a while.
        pods = f"max by (job, instance, pipeline, streamlet) ({info})"
        own = template % (f'{{{side}="{port[0]}"}}' if port else "")
        parts.append(f"  {own}\n    * {_ON_POD} group_left (pipeline, streamlet)\n    {pods}")
    return "\n" + "\n  or\n".join(parts) + "\n"


def _span(seconds: float) -> str:
    amount, unit = in_largest_unit(seconds)
    return f"{amount}{unit.removesuffix('in')}"


def _rule(alert: _Alert, contract: Contract, commitment: Commitment) -> dict[str, Any]:
    promise = f"{contract} promises {commitment}."
    return {
        "alert": alert.name,
        "expr": alert.expression,
        **({"for": alert.wait} if alert.wait else {}),
        "labels": {
            "severity": "warning",
            "contract": contract.schema_name,
            "owner": _literal(contract.owner),
            **dict(alert.labels),
        },
        "annotations": {"summary": f"{alert.summary}.", "description": _literal(promise)},
    }


def _literal(text: str) -> str:
    """Prometheus runs labels and annotations as Go templates."""
    return text.replace("{{", '{{ "{{" }}')
