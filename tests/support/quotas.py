"""Setting a client's quota on a real broker. confluent-kafka has no call for it."""

import socket
import struct

_ALTER_CLIENT_QUOTAS = 49
_RATES = {"produce": "producer_byte_rate", "fetch": "consumer_byte_rate"}


def set_quota(kafka, client_id, quota, bytes_a_second):
    """`quota` is "produce" or "fetch". A rate of None lifts it."""
    one = struct.pack(">i", 1)
    entity = one + _string("client-id") + _string(client_id)
    rate = struct.pack(">d?", bytes_a_second or 0, bytes_a_second is None)
    change = one + _string(_RATES[quota]) + rate
    header = struct.pack(">hhih", _ALTER_CLIENT_QUOTAS, 0, 0, -1)
    request = header + one + entity + change + struct.pack(">?", False)
    host, port = kafka.bootstrap_servers.split(",")[0].rsplit(":", 1)
    with socket.create_connection((host, port), 30) as broker, broker.makefile("rb") as replies:
        broker.sendall(len(request).to_bytes(4) + request)
        reply = replies.read(int.from_bytes(replies.read(4)))
    # The error code follows the correlation id, the throttle time and the count of entries.
    assert struct.unpack_from(">12xh", reply) == (0,), reply


def _string(text):
    return struct.pack(">h", len(text)) + text.encode()
