"""Move a stopped consumer group, to replay records or pass over them."""

from collections.abc import Collection, Sequence
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from sidecar.cli._local import BlueprintOption, KafkaOption, reporting
from sidecar.cli._oncall import uncut_console
from sidecar.cli._support import ConfOption, warn
from sidecar.ops.client import Client, OpenTopic
from sidecar.ops.errors import CommandError, NotAuthorized
from sidecar.ops.groups import Group
from sidecar.ops.moves import Move, Target, parse_time, plan
from sidecar.ops.target import find_topic
from sidecar.ops.words import counted
from sidecar.text.terminal import printable

app = typer.Typer()

_MEMBERS_SHOWN = 5
_STATE_STAYS = (
    "This group's streamlet has state, timers or tables, and a reset changes none of them:",
    "  - a replayed record is applied to the present state again, so it counts twice",
    "  - a record that is passed over is never applied, and timers stay set",
    "  - the sidecars accept the changelog as it is, even if it was replaced or cut short",
    "State is empty only if the changelog has been deleted and made again by flow topics apply.",
)


@app.command()
def reset(
    name: Annotated[
        str,
        typer.Argument(metavar="GROUP", help="An inlet's group: PIPELINE.STREAMLET.PORT."),
    ],
    to_start: Annotated[bool, typer.Option("--to-start", help="The oldest record.")] = False,
    to_end: Annotated[bool, typer.Option("--to-end", help="Past the newest record.")] = False,
    to_time: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="The first record at or after, say, 2026-01-05T09:30:00Z."
        ),
    ] = None,
    to_offset: Annotated[
        int | None, typer.Option(min=0, help="This offset is the next to be delivered.")
    ] = None,
    partition: Annotated[
        list[int] | None,
        typer.Option(min=0, help="Only this partition. Repeat it.", show_default=False),
    ] = None,
    topic: Annotated[
        str | None,
        typer.Option(
            "--topic", metavar="TOPIC", help="For a group that has read no topic, or several."
        ),
    ] = None,
    execute: Annotated[
        bool, typer.Option("--execute", help="Do it. Without this, it is only shown.")
    ] = False,
    blueprint: BlueprintOption = None,
    conf: ConfOption = None,
    kafka: KafkaOption = None,
) -> None:
    """Show what moving GROUP would replay or pass over, and with --execute, move it."""
    target = _target(to_start, to_end, to_time, to_offset)
    if not 0 < len(name) < 1000 or not name.isprintable():
        raise typer.BadParameter("that is not a group's name", param_hint="GROUP")
    with reporting():
        named, connection = find_topic(topic or "", blueprint, conf or (), kafka)
        with Client(connection) as client:
            group = Group(client, name)
            members = group.members()
            has_state = group.has_state()
            # Such a streamlet's inlets share the group, but an offset belongs to one topic.
            together = has_state and not isinstance(target, int)
            plans = {
                opened: plan(group, opened, partition or (), target, is_stopped=not members)
                for opened in map(client.open, _topics(group, named.name, client.address, together))
            }
            for opened, moves in plans.items():
                print(printable(f"group {name}, topic {opened.name}, at {client.address}"))
                uncut_console().print(_table(moves))
            if has_state:
                print(*_STATE_STAYS, sep="\n", flush=True)
            if members:
                raise _in_use(name, members)
            for opened, moves in plans.items() if execute else ():
                changes = {m.partition: m.to for m in moves if m.to != m.committed or m.notes_state}
                if changes:
                    _withdraw_skips(group, opened, changes)
                    group.commit(opened, changes)
    print(_outcome([move for moves in plans.values() for move in moves], execute))


def _target(to_start: bool, to_end: bool, to_time: str | None, to_offset: int | None) -> Target:
    if to_start + to_end + (to_time is not None) + (to_offset is not None) != 1:
        raise typer.BadParameter("give one of --to-start, --to-end, --to-time and --to-offset")
    if to_time is not None:
        try:
            return parse_time(to_time)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--to-time") from None
    if to_offset is not None:
        return to_offset
    return "start" if to_start else "end"


def _topics(group: Group, named: str, address: str, together: bool) -> list[str]:
    topics = group.topics()
    if named:
        if named not in topics:
            hint = "" if topics else group.likely_name()
            warn(f"note: the group {group.name} has no offsets on '{named}' so far{hint}")
        elif together and (others := [each for each in topics if each != named]):
            warn(f"note: the group's commits on {', '.join(others)} stay as they are")
        return [named]
    if not topics:
        raise CommandError(
            f"there is no group {group.name} with offsets at {address}{group.likely_name()}",
            "to say where a new group will start, give --topic",
        )
    if len(topics) > 1 and not together:
        raise CommandError(f"the group has read {', '.join(topics)}: choose with --topic")
    return topics


def _withdraw_skips(group: Group, topic: OpenTopic, partitions: Collection[int]) -> None:
    """A request that was left standing would pass over a record that is replayed."""
    standing: dict[int, int] = {}
    try:
        if standing := group.requested_skips(topic, partitions):
            group.withdraw_skips(topic, standing)
        outcome = "is withdrawn"
    except NotAuthorized as error:
        outcome = f"still stands: {error}"
    for partition, offset in standing.items():
        warn(f"note: the request to skip offset {offset} of partition {partition} {outcome}")


def _table(moves: Sequence[Move]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("partition", "start", "end", "committed", "new"):
        table.add_column(heading, justify="right")
    table.add_column("effect")
    for move in moves:
        committed = "none" if move.committed is None else move.committed
        # Without separators, so that the old offset can be typed to undo the move.
        figures = move.partition, move.held.start, move.held.stop, committed, move.to
        table.add_row(*map(str, figures), move.effect, style="red" if move.passed_over else None)
    return table


def _in_use(name: str, members: Sequence[str]) -> CommandError:
    return CommandError(
        f"refused: the group {name} has {counted(len(members), 'member')}",
        *(f"  {member}" for member in members[:_MEMBERS_SHOWN]),
        "Stop its sidecars first. One that was killed, or has a group.instance.id, "
        "stays a member for session.timeout.ms.",
    )


def _outcome(moves: Sequence[Move], executed: bool) -> str:
    if not (changed := sum(move.to != move.committed for move in moves)):
        if not any(move.notes_state for move in moves):
            return "nothing to move"
        if executed:
            return "moved nothing, and accepted the changelog as it is"
        return "would move nothing, and accept the changelog as it is. Add --execute to do it"
    replayed, passed = sum(m.replayed for m in moves), sum(m.passed_over for m in moves)
    effect = f"{counted(replayed, 'offset')} to replay, {passed:,} passed over"
    if executed:
        return f"moved {counted(changed, 'partition')}: {effect}"
    return f"would move {counted(changed, 'partition')}: {effect}. Add --execute to do it"
