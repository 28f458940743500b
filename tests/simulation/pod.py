"""A sidecar and its streamlet, both started again whenever they end, as Kubernetes would."""

import asyncio
import traceback
from dataclasses import replace
from random import Random

from sidecar.kafka.client.client import Environment
from sidecar.kafka.transactional_log import open_log
from sidecar.runtime.supervisor import Runtime
from tests.fake_kafka.server import Network
from tests.simulation import watch
from tests.simulation.streamlet import Process


class Pod:
    process_class, watch_class = Process, watch.Watch
    restart_times = (0.1, 1)

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.process = self.process_class(world, name)
        self.is_wanted = True
        self.runtime = self.watch = self._network = self._run = self._stopped_at = None

    async def live(self):
        world = self.world
        while self.is_wanted:
            self._network = Network(world.cluster, self.name)
            random = Random(world.random.random())
            environment = Environment(
                self._network.connector, world.now, random, off_loop_bytes=200
            )
            log = self.process.log = open_log(self._settings(), environment)
            self.runtime = Runtime(world.settings, log, self.process, world.now, self._stores(log))
            self.watch = self.watch_class(world, self.name, self.runtime)
            self._stopped_at = None
            self._run = asyncio.create_task(self.runtime.run(self.watch))
            await asyncio.wait([self._run])
            if not self._run.cancelled() and (error := self._run.exception()):
                world.complain(watch.CRASH, "".join(traceback.format_exception(error)))
            self._check_stop()
            self._network.is_dead = True
            self.runtime = None
            if self.is_wanted:
                await asyncio.sleep(world.random.choice(self.restart_times))

    def stop(self):
        if self.runtime and self._stopped_at is None:
            self._stopped_at = self.world.now()
            self.runtime.stop()

    def kill(self):
        if self.runtime:
            self._network.is_dead = True
            self._run.cancel()

    def probe(self):
        if self.runtime:
            self._check_stop()
            self.watch.look()
            if self.runtime.snapshot().hung:
                self.process.crash(self.world.random.uniform(0, 1))

    def _stores(self, log):
        return None

    def _settings(self):
        def own(inlet):
            connection = replace(inlet.connection, client_id=self.name)
            instance_id = self.name if self.world.scenario.has_static_members else None
            return replace(inlet, connection=connection, group_instance_id=instance_id)

        settings = self.world.settings
        return replace(settings, inlets=tuple(map(own, settings.inlets)))

    def _check_stop(self):
        limit = self.world.settings.shutdown_timeout
        if self._stopped_at is not None and self.world.now() - self._stopped_at > limit:
            self.world.complain(watch.SLOW_STOP, f"{self.name} got SIGTERM at {self._stopped_at}")
