"""Runs the sidecar with a bug patched in, to show that a run can fail: `planted.py NAME`."""

import asyncio
import socket
import sys
import threading

from sidecar.__main__ import main
from sidecar.kafka.consumer.consumer import Consumer
from sidecar.kafka.log import KafkaLog


def commit_before_write():
    write = KafkaLog.write

    def write_without_waiting(self, emits, delayed, ended, number):
        write(self, emits, lambda failure: None, lambda refused: None, number)
        return asyncio.get_running_loop().call_soon(ended, None).cancel

    KafkaLog.write = write_without_waiting


def commit_outside_the_transaction():
    commit = Consumer._commit
    Consumer._commit = lambda self, *arguments: commit(self, *arguments[:3])


def leak():
    """Keeps all emits, and a task, a thread and a socket for each assignment."""
    write, commit, kept, seen = KafkaLog.write, KafkaLog.commit, [], set()

    def write_and_keep(self, emits, *callbacks):
        kept.append(emits)
        return write(self, emits, *callbacks)

    async def commit_and_keep(self, inlet, offsets, epochs, skips):
        if max(epochs.values()) not in seen:
            seen.add(max(epochs.values()))
            kept.extend([socket.socket(), asyncio.create_task(asyncio.Event().wait())])
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        await commit(self, inlet, offsets, epochs, skips)

    KafkaLog.write, KafkaLog.commit = write_and_keep, commit_and_keep


BUGS = {"commit-before-write": commit_before_write, "leak": leak}
BUGS["commit-outside-the-transaction"] = commit_outside_the_transaction

if __name__ == "__main__":
    BUGS[sys.argv.pop()]()
    main()
