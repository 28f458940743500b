"""A streamlet written from the protocol alone, which makes the one mistake that it is told to.

    python -m tests.support.mistaken_streamlet [MISTAKE] [--ankka] [--state] [--slow]

It writes each JSON record four times, and fails any other. It uses protobuf's own classes, and
none of our codecs. With --state it counts each key's records, and sets a timer.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import grpc

from sidecar.descriptor import fingerprint
from sidecar.protocol.generated import ankka_pb2 as ankka
from sidecar.protocol.generated import packed_pb2 as packed

MISTAKE = next((word for word in sys.argv[1:] if not word.startswith("-")), "")
IS_ANKKA, HAS_STATE, IS_SLOW = (flag in sys.argv for flag in ("--ankka", "--state", "--slow"))
COPIES = 4

remembered = {}
calls = {"Discover": 0, "not stopped": 0}


def port(name):
    digest = fingerprint("things.v2" if MISTAKE == "wrong-fingerprint" else "things.v1")
    contract = ankka.Contract(format="json", schema_name="things.v1", fingerprint=digest)
    return ankka.Port(name=name, contract=contract)


def discover(info, call):
    calls["Discover"] += 1
    name = f"copier-{calls['Discover']}" if MISTAKE == "changing-spec" else "copier"
    streamlet = ankka.StreamletDescriptor(name=name, inlets=[port("in")], outlets=[port("out")])
    if HAS_STATE:
        streamlet.states.add(name="count")
        streamlet.timers.add(name="quiet")
    if HAS_STATE and MISTAKE != "fails-timers":
        streamlet.tables.append(port("prices"))
    version = "2.0" if MISTAKE == "later-version" else "1.0"
    return ankka.Spec(protocol_version=version, streamlet=streamlet)


def is_json(value):
    try:
        json.loads(value or b"")
    except ValueError:
        return False
    return True


def split(lengths, data):
    if MISTAKE == "null-takes-a-byte":
        ends = [sum(map(abs, lengths[: index + 1])) for index in range(len(lengths))]
        return [
            None if n < 0 else data[end - n : end] for n, end in zip(lengths, ends, strict=True)
        ]
    stream = BytesIO(data)
    return [None if length < 0 else stream.read(length) for length in lengths]


def joined(parts):
    if MISTAKE == "empty-becomes-null":
        parts = [part or None for part in parts]
    null = 0 if MISTAKE == "null-becomes-empty" else -1
    return [null if part is None else len(part) for part in parts], b"".join(filter(None, parts))


class PackedRun:
    def __init__(self, requests, call):
        self.requests, self.call = requests, call
        self.is_drained = False

    def __iter__(self):
        first = next(self.requests)
        self.start, self.offer = first.start, first.offer
        yield from self.ready()
        if MISTAKE == "answers-the-old-conversation" and calls["not stopped"]:
            yield packed.FromProcess(answer=packed.Answer(batch_id=99, ack=True))
        calls["not stopped"] += 1
        for message in self.requests:
            match message.WhichOneof("message"):
                case "batch":
                    yield from self.answer(message.batch)
                case "batches":
                    gathered = message.batches.batches
                    for batch in gathered[:1] if MISTAKE == "reads-first-of-batches" else gathered:
                        yield from self.answer(batch)
                case "drain" if MISTAKE == "dies-of-drain":
                    self.call.abort(grpc.StatusCode.INTERNAL, "unknown message")
                case "drain":
                    self.is_drained = True
                case "stop":
                    self.stop()
                    return

    def ready(self):
        offered = set(self.offer.features)
        if HAS_STATE and "state" not in offered and MISTAKE != "takes-start-without-state":
            self.call.abort(grpc.StatusCode.FAILED_PRECONDITION, "this streamlet needs state")
        if MISTAKE == "refuses-unknown-feature" and "not-yet-invented" in offered:
            self.call.abort(grpc.StatusCode.INVALID_ARGUMENT, "unknown feature")
        features = ["batches", "drain", "partial-ack"]
        features += ["state"] if HAS_STATE and MISTAKE != "ready-lacks-state" else []
        for _ in range({"no-ready": 0, "ready-twice": 2}.get(MISTAKE, 1)):
            yield packed.FromProcess(ready=packed.Ready(features=features))

    def stop(self):
        calls["not stopped"] -= 1
        if MISTAKE == "never-closes":
            while self.call.is_active():
                time.sleep(0.05)
        elif MISTAKE == "closes-with-an-error":
            self.call.abort(grpc.StatusCode.UNAVAILABLE, "stopped")
        elif MISTAKE == "exits-on-stop":
            os._exit(0)

    def answer(self, batch):
        if MISTAKE == "never-answers" or (MISTAKE == "one-partition" and batch.partition):
            return
        records = batch.records
        keys = split(records.key_lengths, records.keys)
        values = split(records.value_lengths, records.values)
        if batch.timer:
            values = [b"" if MISTAKE == "fails-timers" else b"{}"] * records.count
        if MISTAKE == "dies-of-a-table" and "prices" in [each.name for each in batch.entries]:
            self.call.abort(grpc.StatusCode.INTERNAL, "no such state")
        if MISTAKE == "fails-other-partitions" and batch.partition:
            values = [b""] * records.count
        if MISTAKE == "fails-nulls-among-others" and records.count > 1 and None in keys:
            values = [b""] * records.count
        if (MISTAKE == "needs-bound-outlets" and not self.start.outlets) or (
            MISTAKE == "drains-for-good" and self.is_drained
        ):
            values = [b""] * records.count
        done = self.count_done(keys, values)
        may_be_partial = "partial-ack" in self.offer.features or MISTAKE == "ignores-the-offer"
        if done < records.count and not (done and may_be_partial and MISTAKE != "fails-whole"):
            yield self.failure(batch, done)
        else:
            yield from self.acknowledge(batch, keys[:done], values[:done])

    def count_done(self, keys, values):
        deadline = time.monotonic() + (self.offer.batch_time_ms or 1e9) / 1000
        for index, (key, value) in enumerate(zip(keys, values, strict=True)):
            if not is_json(value) or (HAS_STATE and key is None and MISTAKE != "changes-no-key"):
                return index + 1 if index and MISTAKE == "acknowledges-the-failed" else index
            if index and time.monotonic() > deadline and MISTAKE != "ignores-batch-time":
                return index
            time.sleep(0.02 * IS_SLOW)
        return len(values)

    def failure(self, batch, index):
        if MISTAKE == "raises-to-fail":
            raise ValueError("not JSON")
        offsets = batch.records.offsets
        offset = {"fail-names-an-index": index, "fails-whole": None}.get(MISTAKE, offsets[index])
        fail = packed.Fail(batch_id=batch.batch_id, message="not JSON", offset=offset)
        return packed.FromProcess(fail=fail)

    def acknowledge(self, batch, keys, values):
        while MISTAKE == "emits-without-end":
            emits = self.emits([None], [bytes(2**20)])
            yield packed.FromProcess(answer=packed.Answer(batch_id=batch.batch_id, emits=[emits]))
        last = packed.Answer(batch_id=batch.batch_id, changes=self.changes(batch, keys))
        if len(keys) == batch.records.count:
            last.ack = True
        else:
            last.ack_first = len(keys) + 9 * (MISTAKE == "ack-first-past-the-end")
        copies = [self.emits(keys, values) for _ in range(COPIES)]
        if MISTAKE == "one-large-answer":
            last.emits.extend(copies)
            copies = []
        answers = [packed.Answer(batch_id=batch.batch_id, emits=[each]) for each in copies]
        for answer in [last, *answers] if MISTAKE == "emit-after-ack" else [*answers, last]:
            if MISTAKE == "answers-unasked":
                yield packed.FromProcess(answers=packed.Answers(answers=[answer]))
            else:
                yield packed.FromProcess(answer=answer)
        if MISTAKE == "empty-message" or (MISTAKE == "garbles-overlaps" and batch.partition):
            yield packed.FromProcess()

    def emits(self, keys, values):
        parts = packed.Columns(count=len(keys))
        parts.key_lengths[:], parts.keys = joined(keys)
        parts.value_lengths[:], parts.values = joined(values)
        if MISTAKE == "columns-do-not-add-up":
            parts.values += b"!"
        first = 1 if MISTAKE == "sources-count-from-one" else 0
        outlet = "output" if MISTAKE == "undeclared-outlet" else "out"
        return packed.Emits(outlet=outlet, sources=range(first, first + len(keys)), parts=parts)

    def changes(self, batch, keys):
        if not HAS_STATE or batch.timer:
            return []
        counts = remembered if MISTAKE == "remembers-state" else {}
        for each in batch.entries:
            if each.name == "count":
                held = each.entries
                values = split(held.value_lengths, held.values)
                counts.update(zip(split(held.key_lengths, held.keys), values, strict=True))
        if MISTAKE == "keys-as-text":
            keys = [key.decode(errors="replace").encode() for key in keys]
        new = []
        for key in keys:
            if MISTAKE == "never-reads-state":
                counts.clear()
            new.append(b"%d" % (int(counts.get(key, b"0")) + 1))
            if MISTAKE != "reads-entries-only":
                counts[key] = new[-1]
        parts = packed.Columns(count=len(keys))
        parts.value_lengths[:], parts.values = joined(new)
        soon = int(time.time() + 60) * (1 if MISTAKE == "timer-in-seconds" else 1000)
        times = packed.Columns(count=len(keys), timestamps=[soon] * len(keys))
        name, sources = "total" if MISTAKE == "undeclared-state" else "count", range(len(keys))
        return [
            packed.Changes(name=name, sources=sources, parts=parts),
            packed.Changes(name="quiet", sources=sources, parts=times),
        ]


def ankka_run(requests, call):
    held = []
    for message in requests:
        if message.HasField("stop"):
            break
        if not message.HasField("batch"):
            continue
        held.append(message.batch)
        # The first of two batches then gets the second's records too.
        if MISTAKE == "mixes-batches" and message.batch.partition == 2:
            continue
        yield from ankka_answer(held[0], [each for batch in held for each in batch.records])
        for batch in held[1:]:
            yield from ankka_answer(batch, [])
        held = []


def ankka_answer(batch, records):
    if not all(is_json(each.record.value) for each in records):
        error = ankka.Error(message="not JSON")
        yield ankka.FromProcess(fail=ankka.Fail(batch_id=batch.batch_id, error=error))
        return
    ack = ankka.FromProcess(ack=ankka.Ack(batch_id=batch.batch_id))
    if MISTAKE == "emit-after-ack":
        yield ack
    for each in records:
        if MISTAKE == "null-becomes-empty":
            each.record.key = each.record.key
        emit = ankka.Emit(batch_id=batch.batch_id, outlet="out", record=each.record)
        yield ankka.FromProcess(emit=emit)
    yield ack


def serve():
    def method(handler, request, kind=grpc.unary_unary_rpc_method_handler):
        return kind(handler, request.FromString, lambda message: message.SerializeToString())

    def empty(request, call):
        return ankka.Empty()

    def probe(request, call):
        return None if MISTAKE == "probe-fails" else ankka.Empty()

    stream = grpc.stream_stream_rpc_method_handler
    services = {"ankka.flow.v1.Discovery": {"Discover": method(discover, ankka.SidecarInfo)}}
    if MISTAKE != "no-report-error":
        services["ankka.flow.v1.Discovery"]["ReportError"] = method(empty, ankka.Problems)
    if IS_ANKKA:
        services["ankka.flow.v1.Streamlet"] = {"Run": method(ankka_run, ankka.ToProcess, stream)}
    elif MISTAKE != "no-probe":
        run = method(lambda *call: iter(PackedRun(*call)), packed.ToProcess, stream)
        services["flow.packed.v1.Streamlet"] = {"Probe": method(probe, ankka.Empty), "Run": run}
    limit = 2**20 if MISTAKE == "low-receive-limit" else -1
    server = grpc.server(
        ThreadPoolExecutor(32),
        [grpc.method_handlers_generic_handler(*each) for each in services.items()],
        options=[("grpc.max_receive_message_length", limit)],
    )
    server.add_insecure_port(f"127.0.0.1:{os.environ['FLOW_PROCESS_PORT']}")
    server.start()
    print("listening", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    serve()
