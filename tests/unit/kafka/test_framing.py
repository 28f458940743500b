import asyncio
from random import Random

import pytest

from sidecar.kafka.protocol.framing import Framing


class _Transport(asyncio.Transport):
    def set_protocol(self, protocol):
        pass


class _Peer:
    def __init__(self, random):
        sizes = [random.choice((0, 10, 4092, 4093, 70_000, 300_000)) for _ in range(20)]
        self.sent, self.received = [random.randbytes(size) for size in sizes], []
        self.unread = memoryview(b"".join(len(each).to_bytes(4) + each for each in self.sent))
        self._framing = Framing(_Transport(), lambda x: self.received.append(bytes(x)), pytest.fail)

    def read(self, most):
        buffer = self._framing.get_buffer(-1)
        size = min(most, len(buffer), len(self.unread))
        buffer[:size], self.unread = self.unread[:size], self.unread[size:]
        self._framing.buffer_updated(size)


@pytest.mark.parametrize("seed", range(5))
def test_connections_that_read_in_turn_each_get_their_own_frames_whole(seed):
    random = Random(seed)
    peers = [_Peer(random) for _ in range(3)]
    while reading := [peer for peer in peers if peer.unread]:
        random.choice(reading).read(random.choice((1, 3, 5000, 100_000)))
    for peer in peers:
        assert peer.received == peer.sent
