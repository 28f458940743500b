"""Which checks run, in what order, and what each comes to."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import grpc

from sidecar.config.parameters import resolve_parameters
from sidecar.config.settings import Settings
from sidecar.conformance import checks, features, nulls, state
from sidecar.conformance.rules import Broken, Doubtful, Rule, Skipped, Suspect, Untested
from sidecar.conformance.target import Target, with_ports_bound
from sidecar.conformance.transcript import one_line
from sidecar.descriptor import DEFAULT_FORMATS, Descriptor, Port, State, Timer, validate
from sidecar.process.channel import explain, open_channel
from sidecar.process.discovery import Discovered, ask_for_spec, report_error, serves_packed
from sidecar.process.streamlet import new_start
from sidecar.protocol import ANKKA, ANKKA_RUN, PACKED, MalformedMessage
from sidecar.protocol.ankka import encode_start
from sidecar.protocol.spec import from_spec
from sidecar.records import Row
from sidecar.runtime.streamlet import ConversationLost

_Check = Callable[[Target], Awaitable[str]]

_IN_BOTH: dict[str, _Check] = {
    "batch": checks.batches,
    "emits": checks.emits,
    "overlapping-batches": checks.overlapping,
    "empty-and-null": nulls.empty_and_null,
    "large-batch": checks.large_batch,
    "failed-batch": checks.failed_batch,
    "unbound-outlets": checks.unbound_outlets,
    "broken-stream": checks.broken_stream,
    "stop": checks.stop,
}
_CHECKS: dict[str, dict[str, _Check]] = {
    PACKED: {
        "start": checks.start,
        **_IN_BOTH,
        "large-answer": checks.large_answer,
        "older-sidecar": features.older_sidecar,
        "newer-sidecar": features.newer_sidecar,
        "batches": features.gathered_batches,
        "partial-ack": features.partial_ack,
        "batch-time": features.batch_time,
        "drain": features.drain,
        "state-not-offered": state.state_not_offered,
        "state": state.states,
        "timers": state.timers,
        "tables": state.tables,
    },
    ANKKA: _IN_BOTH,
}
# Without these, every later check would fail in the same way, and take its time about it.
_BASIC = ("start", "batch")
_ATTEMPTS = 3
_GONE = "the streamlet no longer passes discovery"
_REPORT = "flow conform is checking ReportError. Nothing is wrong."


@dataclass(frozen=True)
class Result:
    name: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str
    # None for discovery, which the two protocols share.
    protocol: str | None = None
    rule: str | None = None
    sent: Sequence[str] = ()
    received: Sequence[str] = ()
    # It has not failed, but the summary should repeat it.
    is_warning: bool = False


@dataclass(frozen=True)
class Found:
    descriptor: Descriptor
    serves_packed: bool


async def check_discovery(settings: Settings) -> tuple[Result, Found | None]:
    """With no `Found`, the check has failed, and a sidecar would go no further."""
    sent, received, rule = ["Discover"], [], Rule.DISCOVERY
    try:
        async with open_channel(settings) as channel:
            spec = await ask_for_spec(channel, settings)
            received, rule = [one_line(spec) or "an empty message"], Rule.SPEC
            descriptor = from_spec(spec)
            if problems := validate(descriptor, formats_of(descriptor)):
                raise MalformedMessage("; ".join(problems))
            sent, received, rule = ["Probe"], [], Rule.PROBE
            found = Found(descriptor, await serves_packed(channel, settings))
    except (ConversationLost, MalformedMessage) as error:
        return Result("discovery", "failed", _reworded(error), None, rule, sent, received), None
    if descriptor.needs_store and not found.serves_packed:
        problem = f"it declares a state, a timer or a table, and does not serve {PACKED}"
        return Result("discovery", "failed", problem, None, Rule.STATE_OFFER, sent), None
    return Result("discovery", "passed", _summary(descriptor)), found


def formats_of(descriptor: Descriptor) -> frozenset[str]:
    """Those that a sidecar could be set to accept. FLOW_CONTRACT_FORMATS reads in lower case."""
    ports = (*descriptor.inlets, *descriptor.outlets, *descriptor.tables)
    declared = {port.contract.format.lower() for port in ports if port.contract.format}
    return frozenset({*DEFAULT_FORMATS, *declared})


def _summary(descriptor: Descriptor) -> str:
    parts: dict[str, Sequence[Port | State | Timer]] = {
        "inlets": descriptor.inlets,
        "outlets": descriptor.outlets,
        "states": descriptor.states,
        "timers": descriptor.timers,
        "tables": descriptor.tables,
    }
    names = {kind: ", ".join(each.name for each in part) for kind, part in parts.items() if part}
    summary = "; ".join([descriptor.name, *(f"{kind}: {each}" for kind, each in names.items())])
    if len(formats := formats_of(descriptor)) > len(DEFAULT_FORMATS):
        summary += f"; its sidecar needs FLOW_CONTRACT_FORMATS={','.join(sorted(formats))}"
    return summary


async def check_conversations(
    settings: Settings, found: Found, given: Mapping[str, Sequence[Row]]
) -> AsyncIterator[Result]:
    descriptor = found.descriptor
    settings = replace(
        with_ports_bound(settings, descriptor), contract_formats=formats_of(descriptor)
    )
    is_gone = False
    for protocol, table in _CHECKS.items():
        chosen = replace(settings, protocol="packed" if protocol == PACKED else "ankka")
        target = Target(descriptor, chosen, protocol, given)
        if reason := _GONE if is_gone else await _why_not(target, found):
            if target.is_packed or found.serves_packed:
                yield Result("all", "skipped", reason, protocol)
            else:
                problem = "it serves neither protocol"
                yield Result(
                    "all", "failed", problem, protocol, Rule.RUN, ["Run"], ["UNIMPLEMENTED"]
                )
            continue
        for name, check in table.items():
            result = Result(name, "skipped", reason) if reason else await _run(name, check, target)
            yield replace(result, protocol=protocol)
            if result.rule in (Rule.KEEP_SERVING, Rule.SPEC):
                is_gone, reason = True, _GONE
            elif result.rule and name in _BASIC:
                reason = f"{name} must pass first"
    yield Result("report-error", "skipped", _GONE) if is_gone else await _check_report(settings)


async def _why_not(target: Target, found: Found) -> str:
    if not target.is_packed and target.descriptor.needs_store:
        return "this protocol has no states, timers or tables"
    is_served = found.serves_packed if target.is_packed else await _serves_ankka(target)
    return "" if is_served else "it does not serve this protocol"


async def _serves_ankka(target: Target) -> bool:
    """The call gets its one message as it opens, since a later write can hide its status."""
    settings, descriptor = target.settings, target.descriptor
    parameters: dict[str, object] = {**resolve_parameters(descriptor, settings.parameters)}
    start = encode_start(new_start(settings, Discovered(descriptor, parameters, packed=False)))
    async with open_channel(settings) as channel:
        run: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(ANKKA_RUN)
        return await run(start, timeout=target.timeout).code() is not grpc.StatusCode.UNIMPLEMENTED


async def _run(name: str, check: _Check, target: Target) -> Result:
    if not target.inlets and check not in (checks.start, checks.stop):
        return Result(name, "skipped", "it has no inlet")
    for _ in range(_ATTEMPTS):
        try:
            return Result(name, "passed", await check(target))
        except Skipped as reason:
            return Result(name, "skipped", str(reason), is_warning=isinstance(reason, Untested))
        except Doubtful as doubt:
            return Result(name, "passed", str(doubt), is_warning=True)
        except Broken as error:
            broken = error
            if not isinstance(error, Suspect):
                break
    assert target.transcript is not None
    sent, received = target.transcript.excerpt(broken.batch_id)
    return Result(
        name, "failed", _reworded(broken), None, broken.rule, sent or ["Discover"], received
    )


def _reworded(error: Exception) -> str:
    """The daemon names its variables, and here they are arguments."""
    text = str(error).replace(" (FLOW_PROCESS_ADDRESS)", "")
    return text.replace("FLOW_DISCOVERY_TIMEOUT", "--timeout")


async def _check_report(settings: Settings) -> Result:
    """Last, in case the streamlet takes it as a reason to exit."""
    try:
        async with open_channel(settings) as channel:
            await report_error(channel, [_REPORT], settings.discovery_timeout)
    except grpc.aio.AioRpcError as error:
        problem = f"ReportError ended with {explain(error)}"
        return Result("report-error", "failed", problem, None, Rule.REPORT_ERROR, ["ReportError"])
    return Result("report-error", "passed", "it was answered")
