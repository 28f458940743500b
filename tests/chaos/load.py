"""A steady stream of keyed records from confluent-kafka, whatever else is going on."""

import random
import threading
import time

_KEYS = 500
_TICK = 0.1
# Short deadlines, so that a frozen broker holds up the load no longer than it must.
_PRODUCER = {
    "socket.timeout.ms": 3000,
    "request.timeout.ms": 3000,
    "socket.connection.setup.timeout.ms": 3000,
    "reconnect.backoff.max.ms": 500,
    "topic.metadata.refresh.interval.ms": 1000,
    "metadata.max.age.ms": 60_000,
    "queue.buffering.max.messages": 2_000_000,
    "linger.ms": 20,
    "compression.type": "lz4",
    "log_level": 0,
}


class Load:
    """What counts as input is what is read back from the topic, so no confirmation is kept."""

    def __init__(self, kafka, topic, rate, seed):
        self.sent = 0
        self._producer = kafka.producer(_PRODUCER)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(topic, rate, seed), daemon=True)
        self._thread.start()

    def stop(self, timeout=0):
        """Whether everything sent was answered within the timeout."""
        self._stopping.set()
        self._thread.join()
        return self._producer.flush(timeout) == 0

    def _run(self, topic, rate, seed):
        chance, started = random.Random(seed), time.monotonic()
        while not self._stopping.wait(_TICK):
            while self.sent < (time.monotonic() - started) * rate:
                key = b"key-%d" % chance.randrange(_KEYS)
                self._producer.produce(topic, chance.randbytes(chance.randrange(20, 180)), key)
                self.sent += 1
            self._producer.poll(0)
