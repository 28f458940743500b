"""Pods' answers in words: the table, each stall, and what to type next."""

import os
import shlex
from collections.abc import Iterator, Sequence

from rich.text import Text

from sidecar.config.settings import MIB
from sidecar.ops.pods import Answer, Pod, Stalled
from sidecar.ops.status import Stall
from sidecar.ops.table import Statuses, store_lines
from sidecar.ops.words import counted
from sidecar.text.terminal import printable


def by_label(answers: Sequence[Answer]) -> Statuses:
    return {
        f"{each.status.streamlet} at {each.pod.url}": each.status for each in answers if each.status
    }


def summary(answers: Sequence[Answer]) -> Text:
    statuses = [each.status for each in answers if each.status]
    listed = [partition for status in statuses for partition in status.partitions]
    partitions = [partition for partition in listed if not partition.is_timers]
    timers = len(listed) - len(partitions)
    stalled = sum(partition.stall is not None for partition in partitions)
    unready, silent = sum(not status.ready for status in statuses), len(answers) - len(statuses)
    if not statuses:
        return Text("no sidecar gave a status", "red")
    line = f"{stalled} of {counted(len(partitions), 'partition')} stalled"
    line += f", on {counted(len(statuses), 'sidecar')}"
    if exactly_once := sum(status.guarantee == "exactly-once" for status in statuses):
        line += f"; {exactly_once} exactly-once"
    if timers:
        line += f"; timers stalled in {counted(timers, 'partition')}"
    if unready:
        line += f"; {unready} not ready"
    if silent:
        line += f"; no status from {silent} more"
    return Text(line, "red" if stalled or timers or silent else "yellow" if unready else "green")


def not_ready(answers: Sequence[Answer]) -> Iterator[Text]:
    for label, status in by_label(answers).items():
        if status and not status.ready:
            yield Text(printable(f"{label} is not ready: {'; '.join(status.not_ready)}"), "yellow")


def stores(answers: Sequence[Answer]) -> Iterator[Text]:
    for label, status in by_label(answers).items():
        if status and status.store:
            line = f"{label} has a store of {status.store.bytes / MIB:,.1f} MiB"
            line += (
                f", and the changelog {status.store.changelog}" if status.store.changelog else ""
            )
            warnings = (Text(each, "yellow") for each in store_lines(label, status))
            yield Text("\n").join([Text(printable(line)), *warnings])


def pending_skips(answers: Sequence[Answer]) -> Iterator[Text]:
    for label, status in by_label(answers).items():
        for each in status.partitions if status else ():
            for offset in each.skipping or ():
                place = f"{label}: inlet {each.inlet}, partition {each.partition}"
                line = f"{place}: the skip of offset {offset} is accepted, and not yet committed"
                yield Text(printable(line), "yellow")


def headline(stalled: Stalled) -> str:
    pod, status, partition, _ = stalled
    what = f"inlet {partition.inlet}, partition {partition.partition} is"
    if partition.is_timers:
        what = f"the timers of partition {partition.partition} are"
    return printable(f"{status.pipeline}.{status.streamlet} at {pod.url}: {what} stalled")


def explain(stalled: Stalled) -> Text:
    stall = stalled.stall
    age = f"{_age(stall.seconds)}, since {_utc(stall.since)}"
    tries = counted(stall.attempts, "failed attempt")
    if stall.next_retry:
        tries += f", the next at {_utc(stall.next_retry)}"
    facts = {
        "at": f"{_place(stall)} of {stalled.partition.topic}",
        "for": age,
        "tries": tries,
        "fault": f"{stall.fault} ({stall.reason})" if stall.reason else stall.fault,
        "error": stall.error,
    }
    if stall.first_offset is None and stall.offset is None:
        del facts["at"]
    if stall.skip_error:
        facts["skips"] = f"the sidecar cannot read requests to skip: {stall.skip_error}"
    text = Text()
    text.append(headline(stalled), "bold red")
    for name, fact in facts.items():
        text.append(f"\n  {name:<7}", "dim").append(printable(fact))
    steps = {"next": next_step(stalled)}
    if command := _skip_command(stalled):
        steps["or"] = "pass over that record. This shows it, and --execute skips it:", command
    for name, (advice, command) in steps.items():
        text.append(f"\n  {name:<7}", "dim").append(advice)
        text.append(f"\n{'':9}").append(printable(shlex.join(command)), "bold")
    return text


def _skip_command(stalled: Stalled) -> list[str]:
    """Empty unless the record is known, and this sidecar can skip it and has yet to be asked."""
    pod, status, partition, stall = stalled
    if partition.skipping is None or stall.offset in (None, *partition.skipping):
        return []
    which = ["--inlet", partition.inlet, "--partition", str(partition.partition)]
    which += ["--offset", str(stall.offset), *([] if pod.flow_run() else _brokers(pod))]
    # A file for each inlet, since all of a file is sent to one topic.
    file = f"skipped.{status.pipeline}.{status.streamlet}.{partition.inlet}.jsonl"
    command = ["flow", "skip", pod.url, *which, "--save", file]
    return command if stalled.is_skippable else []


def _brokers(pod: Pod) -> list[str]:
    if run := pod.flow_run():
        return ["--kafka", run.brokers]
    return [] if os.environ.get("FLOW_BOOTSTRAP_SERVERS") else ["--kafka", "HOST:PORT"]


def next_step(stalled: Stalled) -> tuple[str, list[str]]:
    """What to do about a stall, and the command that starts on it."""
    pod, status, partition, stall = stalled
    which = ["--partition", str(partition.partition)]
    brokers = _brokers(pod)
    inspect = ["flow", "inspect", pod.url, "--inlet", partition.inlet, *which]
    inspect += [] if pod.flow_run() else brokers
    watch = ["flow", "status", "--watch", pod.url]
    reset = ["flow", "reset", partition.group, *which]
    # The inlets of such a streamlet share the group.
    reset += ["--topic", partition.topic] if status.store else []

    if stall.reason == "state_lost" and partition.committed_offset is not None:
        advice = (
            "to count again, delete and create the changelog, and reset the group. To go on with "
            "what is left, set FLOW_ON_DATA_LOSS=continue or, for one partition, stop and run:"
        )
        return advice, [*reset, "--to-offset", str(partition.committed_offset), *brokers]
    if partition.is_timers and stall.fault == "streamlet":
        return "read the streamlet's log, and mend its timer. The sidecar keeps trying:", watch
    if not stalled.has_records:
        return "mend what the error names. The sidecar keeps trying:", watch
    if stall.fault == "broker" and "FLOW_ON_DATA_LOSS" in stall.error:
        advice = "to accept the loss, stop the streamlet's pods and move the group:"
        is_truncated = stall.reason == "log_truncated"
        to = ["--to-offset", str(stall.resume_offset)] if is_truncated else ["--to-start"]
        return advice, [*reset, *to, *brokers]
    if stall.fault == "broker":
        return "mend what the error names in Kafka. The sidecar keeps trying:", watch
    if stall.fault == "limit":
        return "raise the limit that the error names, or see what passes it:", inspect
    # A batch of one record always has an offset, so this stall has no batch.
    if stall.offset is None and stall.first_offset == stall.last_offset:
        return "read the streamlet's log, and bring it back. The sidecar keeps trying:", watch
    return "see the records, and save them for a test:", [*inspect, "--save", "stall.jsonl"]


def _place(stall: Stall) -> str:
    if stall.first_offset == stall.last_offset:
        return f"offset {stall.first_offset if stall.offset is None else stall.offset}"
    batch = f"offsets {stall.first_offset} to {stall.last_offset}"
    return batch if stall.offset is None else f"offset {stall.offset}, in the batch at {batch}"


def _age(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours:.0f} h {minutes:.0f} min" if hours else f"{minutes:.0f} min"


def _utc(moment: str) -> str:
    return moment.replace("+00:00", "Z")
