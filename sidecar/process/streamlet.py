"""One attempt at a conversation, from connecting to hanging up."""

import json
import uuid

import structlog

from sidecar.config.settings import Settings
from sidecar.process.answers import Answers
from sidecar.process.channel import open_channel
from sidecar.process.conversation import AnkkaConversation, PackedConversation
from sidecar.process.discovery import Discovered, discover
from sidecar.process.untrusted import NAME_MAX_CHARACTERS, clipped
from sidecar.protocol.generated.ankka_pb2 import PortBinding, Start
from sidecar.runtime.streamlet import StreamletListener

log = structlog.get_logger()


class GrpcStreamlet:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def converse(self, listener: StreamletListener) -> None:
        settings = self._settings
        # A new channel each time, so that nothing of a broken attempt reaches the next.
        async with open_channel(settings) as channel:
            found = await discover(channel, settings)
            descriptor = found.descriptor
            log.debug(
                "discovered the streamlet",
                name=descriptor.name,
                sdk=clipped(f"{descriptor.sdk_name} {descriptor.sdk_version}", NAME_MAX_CHARACTERS),
            )
            answers = Answers(settings, {port.name for port in descriptor.outlets}, listener)
            kind = PackedConversation if found.packed else AnkkaConversation
            await kind(channel, settings, answers, listener).run(new_start(settings, found))


def new_start(settings: Settings, found: Discovered) -> Start:
    return Start(
        conversation_id=str(uuid.uuid4()),
        pipeline=settings.pipeline,
        streamlet=settings.streamlet,
        config_json=json.dumps(found.parameters, sort_keys=True),
        inlets=[PortBinding(port=port.name, topic=port.topic) for port in settings.inlets],
        outlets=[PortBinding(port=port.name, topic=port.topic) for port in settings.outlets],
        max_message_bytes=settings.message_max_bytes,
    )
