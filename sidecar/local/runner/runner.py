"""Starts every replica of a pipeline, keeps them running, and drains them at the end."""

import contextlib
import dataclasses
import math
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from sidecar.blueprint import Pipeline, Streamlet
from sidecar.local.runner.child import Child, Log
from sidecar.local.runner.replica import REFUSED, STREAMLET_GRACE, Replica, arguments
from sidecar.local.runner.screen import Screen
from sidecar.local.runner.watch import Watcher
from sidecar.local.sessions import announce
from sidecar.local.tether import scratch_folder
from sidecar.ops.client import Client
from sidecar.ops.errors import CommandError
from sidecar.ops.sessions import Session
from sidecar.ops.table import Statuses
from sidecar.ops.topics import broker_count, create_missing

_TICK = 0.02
_LOOK_EVERY = 0.25
_TOOLCHAINS = {"go": "Go", "npm": "Node.js and npm", "node": "Node.js"}


def labels(streamlet: Streamlet) -> list[str]:
    if streamlet.replicas == 1:
        return [streamlet.name]
    return [f"{streamlet.name}/{number + 1}" for number in range(streamlet.replicas)]


def check_commands(pipeline: Pipeline) -> None:
    """Refuse, before Kafka has been waited for, a streamlet that cannot be started."""
    problems = []
    for name, streamlet in pipeline.streamlets.items():
        if not streamlet.replicas:
            continue
        program, folder = arguments(streamlet)[0], streamlet.directory
        path = streamlet.container.env.get("PATH")
        if streamlet.command is None:
            problems.append(
                f"streamlet '{name}' has no command: give --command '{name}=COMMAND', "
                f"or set flow.streamlets.{name}.command in a --conf file"
            )
        elif not folder.is_dir():
            problems.append(f"streamlet '{name}' has the directory {folder}, which is not one")
        elif not shutil.which(
            folder.absolute() / program if os.sep in program else program, path=path
        ):
            problem = f"streamlet '{name}' runs '{program}', which is no program here"
            if program in _TOOLCHAINS:
                problem += f": install {_TOOLCHAINS[program]}, or add '{program}' to the PATH"
            problems.append(problem)
    if problems:
        raise CommandError(*problems)


def prepare_topics(client: Client, pipeline: Pipeline, *, unmanaged_too: bool) -> None:
    """Create the missing topics, with no more replicas than there are brokers."""
    brokers = broker_count(client)
    topics = [
        dataclasses.replace(topic, replicas=topic.replicas and min(topic.replicas, brokers))
        for topic in pipeline.topics_and_changelogs
        if topic.managed or unmanaged_too
    ]
    create_missing(client, topics)


class Runner:
    """Call `tend` in a loop inside `with`. Leaving drains, and a Ctrl-C during that kills."""

    def __init__(
        self,
        pipeline: Pipeline,
        session: Session,
        screen: Screen,
        *,
        watch: bool = False,
        log: Log | None = None,
    ) -> None:
        self.statuses: Statuses = {}
        self._pipeline = pipeline
        self._session = session
        self._screen = screen
        self._log = log or screen.log
        self._watchers = {
            name: Watcher(streamlet.directory, streamlet.command)
            for name, streamlet in pipeline.streamlets.items()
            if watch and streamlet.command and streamlet.replicas
        }
        self._replicas: list[Replica] = []
        # For each streamlet that is starting, its first replica and those that wait for it.
        self._starting: dict[str, list[Replica]] = {}
        self._refusals_told: set[str] = set()
        self._looked_at = 0.0
        self._cleanup = contextlib.ExitStack()

    @property
    def ready(self) -> bool:
        return bool(self.statuses) and all(each and each.ready for each in self.statuses.values())

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            scratch = cleanup.enter_context(scratch_folder("flow-run-"))
            for streamlet in self._pipeline.streamlets.values():
                for label in labels(streamlet):
                    replica = Replica(
                        label,
                        self._pipeline,
                        streamlet,
                        self._session,
                        folder=scratch / str(len(self._replicas)),
                        screen=self._screen,
                        log=self._log,
                    )
                    self._replicas.append(replica)
                    cleanup.callback(replica.streamlet.kill)
                    cleanup.callback(replica.sidecar.kill)
                if streamlet.replicas:
                    self._start(streamlet.name)
            session = dataclasses.replace(
                self._session,
                blueprint=str(self._pipeline.path.resolve()),
                sidecars=[replica.address for replica in self._replicas],
            )
            cleanup.enter_context(announce(session))
            self._askers = cleanup.enter_context(ThreadPoolExecutor())
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            self._screen.show({})
            if kind is KeyboardInterrupt:
                self._screen.note("Draining. Press Ctrl-C again to stop at once.")
            # Sidecars first, so that their batches in flight finish in a living streamlet. Each
            # keeps to its own shutdown timeout.
            self._stop([replica.sidecar for replica in self._replicas], math.inf)
            self._stop([replica.streamlet for replica in self._replicas], STREAMLET_GRACE)

    def tend(self) -> None:
        """Pass on output, restart what has ended, hung or changed, and refresh the table."""
        self._tend_children()
        for replica in self._replicas:
            self._check_sidecar(replica)
        if time.monotonic() - self._looked_at >= _LOOK_EVERY:
            self._look_at_sidecars()
            self._look_at_sources()
            self._look_at_starts()
            self._looked_at = time.monotonic()

    def _tend_children(self) -> None:
        for replica in self._replicas:
            replica.streamlet.tend()
            replica.sidecar.tend()
        time.sleep(_TICK)

    def _start(self, name: str) -> None:
        """Start or restart the first replica's streamlet. The others wait until it listens.

        A command such as `npm start` installs and compiles, which two cannot do in one folder.
        """
        first, *others = self._starting[name] = [x for x in self._replicas if x.name == name]
        first.streamlet.restart(STREAMLET_GRACE)
        for replica in others:
            self._screen.note(f"{replica.label} starts once {first.label} is listening.")
            replica.streamlet.stop(STREAMLET_GRACE)

    def _look_at_starts(self) -> None:
        for name, (first, *others) in list(self._starting.items()):
            if first.is_listening():
                del self._starting[name]
                for replica in others:
                    replica.streamlet.restart(STREAMLET_GRACE)

    def _stop(self, children: Sequence[Child], grace: float) -> None:
        for child in children:
            child.stop(grace)
        while any(child.running for child in children):
            self._tend_children()

    def _check_sidecar(self, replica: Replica) -> None:
        code = replica.sidecar.final_code
        if code is None or replica.label in self._refusals_told:
            return
        if code != REFUSED:
            raise CommandError(f"the sidecar of {replica.label} refused its settings; see its log")
        problem = (
            f"the sidecar of {replica.label} refused it; see its log. If what it declares has "
            "changed, write its descriptor again with flow descriptor, and run again"
        )
        if not self._watchers:
            raise CommandError(problem)
        self._refusals_told.add(replica.label)
        self._screen.note(problem)

    def _look_at_sidecars(self) -> None:
        statuses = {}
        answers = self._askers.map(Replica.ask, self._replicas)
        for replica, (status, hung) in zip(self._replicas, answers, strict=True):
            statuses[replica.label] = status
            if hung:
                replica.restart_hung_streamlet()
        self.statuses = statuses
        self._screen.show(statuses)

    def _look_at_sources(self) -> None:
        for name, watcher in self._watchers.items():
            if (changed := watcher.changed()) is None:
                continue
            self._screen.note(f"{changed.name} has changed; restarting {name}")
            self._start(name)
            for replica in self._replicas:
                if replica.name == name and replica.sidecar.final_code is not None:
                    replica.sidecar.restart(STREAMLET_GRACE)
                    self._refusals_told.discard(replica.label)
