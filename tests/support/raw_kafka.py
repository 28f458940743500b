"""Batches into and out of a real broker, byte for byte."""

import socket
import struct

from tests.support.batches import PLENTY

PRODUCE, FETCH, READ_COMMITTED = 0, 1, 1


def ask(kafka, api, version, before, topic, after):
    """One request about partition 0, and its reply from the partition's error code on.

    Written by hand because no client hands over a batch's bytes or takes them as they are.
    """
    partition = struct.pack(">ih", 1, len(topic)) + topic.encode() + struct.pack(">ii", 1, 0)
    request = struct.pack(">hhih", api, version, 0, -1) + before + partition + after
    host, port = kafka.bootstrap_servers.split(",")[0].rsplit(":", 1)
    with socket.create_connection((host, port), 30) as broker, broker.makefile("rb") as replies:
        broker.sendall(len(request).to_bytes(4) + request)
        return replies.read(int.from_bytes(replies.read(4))).split(partition, 1)[1]


def fetch(kafka, topic, offset, max_bytes=PLENTY):
    before = struct.pack(">iiiibii", -1, 0, 0, PLENTY, READ_COMMITTED, 0, -1)
    reply = ask(
        kafka, FETCH, 10, before, topic, struct.pack(">iqqii", -1, offset, -1, max_bytes, 0)
    )
    error, aborted = struct.unpack_from(">h24xi", reply)
    assert error == 0
    end = 30 + 16 * max(aborted, 0)
    return reply[end + 4 :], list(struct.iter_unpack(">qq", reply[30:end]))


def produce(kafka, topic, batch):
    before = struct.pack(">hhi", -1, -1, 30_000)
    assert ask(kafka, PRODUCE, 7, before, topic, len(batch).to_bytes(4) + batch)[:2] == b"\0\0"
