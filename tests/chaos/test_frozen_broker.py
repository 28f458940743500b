"""What the fault runs found about a broker that takes connections and says nothing."""

import asyncio
import contextlib
import socket

from sidecar.config.settings import Connection
from sidecar.kafka.client.client import KafkaClient
from sidecar.kafka.settings import client_config


def test_questions_for_any_broker_wait_for_a_frozen_one_only_once(kafka):
    """The coordinator is found this way too, so a wait for each would cost the session."""
    topic = kafka.create_topic()
    host, port = kafka.bootstrap_servers.split(":")

    async def ask_three_times(frozen):
        servers = (frozen.getsockname(), (host, int(port)))
        settings = Connection(bootstrap_servers=servers, client_id="test", request_timeout=2)
        with contextlib.closing(KafkaClient(client_config([settings]))) as client:
            answers = await asyncio.gather(*(client.describe([topic]) for _ in range(3)))
        return [{each.name: len(each.partitions) for each in x.topics} for x in answers]

    with socket.create_server(("127.0.0.1", 0)) as frozen:
        assert asyncio.run(ask_three_times(frozen)) == [{topic: 1}] * 3
        frozen.setblocking(False)
        connections = 0
        with contextlib.suppress(BlockingIOError):
            while True:
                frozen.accept()[0].close()
                connections += 1
    assert connections == 1
