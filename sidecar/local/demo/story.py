"""The demo, step by step. Each thing that it tells, it has first seen in `/status` or in Kafka."""

import contextlib
import dataclasses
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from sidecar.blueprint import Pipeline, load_pipeline
from sidecar.descriptor import Contract, Port, fingerprint, read_descriptor, to_json
from sidecar.local.demo.carts import Shop, differences
from sidecar.local.kafka.broker import local_broker
from sidecar.local.project import copy_template
from sidecar.local.runner import Runner, Screen, prepare_topics
from sidecar.local.tether import scratch_folder
from sidecar.ops.client import Client, OpenTopic
from sidecar.ops.errors import CommandError
from sidecar.ops.reading import read
from sidecar.ops.sessions import Session
from sidecar.ops.status import PartitionStatus
from sidecar.ops.target import connection_to
from sidecar.ops.writing import Writer

_STEP_TIMEOUT = 45.0
_CARTS_A_SECOND = 400
# How long a step stays on a terminal, so that it can be read.
_VIEWING_TIME = 5.0

_BUG = """\
        cart = json.loads(record.value)
"""
_FIX = """\
        try:
            cart = json.loads(record.value)
        except ValueError:
            return True
"""


def run_demo(flow: Sequence[str], *, in_memory: bool, kafka: str | None = None) -> None:
    """`flow` is the command that runs our CLI. Raises `CommandError` unless every step holds."""
    screen = Screen()
    with contextlib.ExitStack() as running:
        project = running.enter_context(scratch_folder("flow-demo-"))
        copy_template("demo", project, "carts")
        _show_verify(screen, flow, project)
        pipeline = load_pipeline(project / "blueprint.conf", None, [project / "local.conf"])

        screen.heading("2. Each streamlet runs beside a sidecar, which does all the Kafka work.")
        screen.note("cart-events -> router -+-> valid -> invoicer -> invoices")
        screen.note("                       +-> review")
        if kafka is None:
            kafka = running.enter_context(local_broker(screen.note, in_memory=in_memory)).address
        client = running.enter_context(Client(connection_to(kafka, local=True)))
        _require_new_topics(client, pipeline)
        prepare_topics(client, pipeline, unmanaged_too=True)
        running.enter_context(screen)
        logs: deque[tuple[str, str]] = deque(maxlen=40)
        session = Session(brokers=kafka, owns_brokers=True)
        try:
            with Runner(pipeline, session, screen, watch=True, log=logs.extend) as runner:
                _Story(pipeline, client, runner, screen).tell()
        except CommandError as error:
            last_logs = (f"{label} | {text}" for label, text in logs)
            raise CommandError(*last_logs, *error.problems) from None


def _require_new_topics(client: Client, pipeline: Pipeline) -> None:
    """The demo writes a broken record, which must never land in someone else's topic."""
    names = {topic.name for topic in pipeline.topics.values()}
    if taken := sorted(names.intersection(client.topics())):
        raise CommandError(f"the demo needs topics of its own, and these exist: {', '.join(taken)}")


def _show_verify(screen: Screen, flow: Sequence[str], project: Path) -> None:
    def verify(expected_code: int, style: str) -> None:
        screen.note("$ flow verify blueprint.conf", "dim")
        done = subprocess.run(
            [*flow, "verify", "blueprint.conf"], cwd=project, capture_output=True, text=True
        )
        for line in (done.stderr + done.stdout).splitlines():
            screen.note(line, style)
        if done.returncode != expected_code:
            raise CommandError(f"flow verify exited with {done.returncode}, not {expected_code}")

    screen.heading("1. A mismatch is refused before anything runs.")
    screen.note("Someone has moved the invoicer to cart-events.v2, but not the router.")
    path = project / "descriptors/invoicer.json"
    descriptor = read_descriptor(path)
    inlet = Port("in", Contract("json", "cart-events.v2", fingerprint("cart-events.v2")))
    path.write_text(to_json(dataclasses.replace(descriptor, inlets=(inlet,))))
    verify(1, "red")
    screen.note("With the invoicer back on v1:")
    path.write_text(to_json(descriptor))
    verify(0, "green")


class _Story:
    def __init__(self, pipeline: Pipeline, client: Client, runner: Runner, screen: Screen) -> None:
        self._pipeline = pipeline
        self._client = client
        self._runner = runner
        self._screen = screen
        self._shop = Shop()
        self._writer = Writer(client.open(pipeline.topics["cart-events"].name))

    def tell(self) -> None:
        self._wait(lambda: self._runner.ready, "the sidecars to be ready")
        self._flow(lambda: self._committed("invoicer") > 0, "the first invoices")
        self._screen.note(
            f"Carts flow: the invoicer has committed {self._committed('invoicer'):,}."
        )
        self._stall()
        self._fix()
        self._compare()

    def _stall(self) -> None:
        self._screen.heading(
            "3. A record that cannot be decoded stalls its partition, and no other."
        )
        broken = self._shop.broken_cart()
        self._writer.write([broken])
        self._screen.note(
            f"The shop sends a cart that is cut short: {(broken.value or b'').decode()}"
        )
        self._flow(lambda: bool(self._stalled()), "the stall", watched=False)
        before = {each.partition: each.committed_offset or 0 for each in self._partitions("router")}

        def others_go_on() -> bool:
            return all(
                each.stall.attempts >= 3
                if each.stall
                else (each.committed_offset or 0) > before[each.partition]
                for each in self._partitions("router")
            )

        self._flow(others_go_on, "redeliveries, while the other partitions advance")
        if len(self._stalled()) != 1:
            raise CommandError(f"{len(self._stalled())} partitions are stalled, and not one")
        self._screen.keep({"router": self._runner.statuses["router"]})
        self._screen.note(
            "It is delivered again and again. Nothing is skipped or committed past it."
        )

    def _fix(self) -> None:
        self._screen.heading("4. A fixed streamlet clears the stall. The sidecar keeps running.")
        for sign, lines, style in (("-", _BUG, "red"), ("+", _FIX, "green")):
            for line in lines.splitlines():
                self._screen.note(f"{sign}{line[6:]}", style)
        source = self._pipeline.streamlets["router"].directory / "cart_router.py"
        source.write_text(source.read_text().replace(_BUG, _FIX))
        self._flow(lambda: self._runner.ready and not self._stalled(), "the stall to clear")
        self._screen.note("The stall has cleared, and the broken cart has gone to review.")

    def _compare(self) -> None:
        self._screen.heading("5. What came out is compared with what went in.")
        self._wait(lambda: self._committed("router") >= self._shop.made, "the router to finish")
        valid = sum(map(len, self._open("valid").offsets().values()))
        self._wait(lambda: self._committed("invoicer") >= valid, "the invoicer to finish")
        found = {}
        for topic in self._shop.expected:
            opened = self._open(topic)
            found[topic] = [each for group in read(opened, opened.offsets()) for each in group]
        counts = f"{len(found['invoices']):,} invoices and {len(found['review']):,} for review"
        self._screen.note(f"In: {self._writer.confirmed:,} carts. Out: {counts}.")
        if problems := differences(self._shop.expected, found):
            raise CommandError(*problems)
        self._screen.note("None lost, none repeated, and each customer's in order.", "bold green")

    def _flow(self, condition: Callable[[], bool], what: str, *, watched: bool = True) -> None:
        """Send carts at a steady rate until `condition` holds."""
        started, made = time.monotonic(), self._shop.made
        least = _VIEWING_TIME if watched and self._screen.is_live else 0

        def send_and_check() -> bool:
            elapsed = time.monotonic() - started
            due = made + int(elapsed * _CARTS_A_SECOND) - self._shop.made
            if due >= _CARTS_A_SECOND // 10:
                self._writer.write([self._shop.cart() for _ in range(due)])
            return elapsed >= least and condition()

        self._wait(send_and_check, what)

    def _wait(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _STEP_TIMEOUT
        while not condition():
            if time.monotonic() > deadline:
                raise CommandError(f"the demo waited {_STEP_TIMEOUT:.0f} s for {what}, in vain")
            self._runner.tend()

    def _open(self, topic_id: str) -> OpenTopic:
        return self._client.open(self._pipeline.topics[topic_id].name)

    def _partitions(self, streamlet: str) -> Sequence[PartitionStatus]:
        status = self._runner.statuses.get(streamlet)
        return status.partitions if status else ()

    def _stalled(self) -> list[PartitionStatus]:
        return [each for each in self._partitions("router") if each.stall]

    def _committed(self, streamlet: str) -> int:
        return sum(each.committed_offset or 0 for each in self._partitions(streamlet))
