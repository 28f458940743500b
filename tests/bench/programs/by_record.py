"""Our streamlets that work a record at a time: `by_record.py [2|threads]`."""

import asyncio
import sys
import time

from job import CALL_SECONDS, CONCURRENCY, read_job, spin

from sidecar.sdk import JsonInlet, JsonOutlet, Streamlet, serve

job = read_job()


class Forward(Streamlet):
    name = "bench"
    carts = JsonInlet("in", schema_name="cart.v1")
    out = JsonOutlet("out", schema_name="cart.v1")
    processes = 2 if sys.argv[1:] == ["2"] else 1

    def process_record(self, record):
        yield self.out.emit(record)


class Spin(Forward):
    def process_record(self, record):
        spin(job.spins)
        yield self.out.emit(record)


class Call(Forward):
    """It prints each call as it ends. A value is a number, and "fails" if its first call does."""

    concurrency = CONCURRENCY

    def on_start(self):
        self.failed = set()

    async def process_record(self, record):
        began = time.time()
        await asyncio.sleep(CALL_SECONDS)
        return self.end_call(record, began)

    def end_call(self, record, began):
        fails = record.value.endswith(b"fails") and record.value not in self.failed
        outcome = "failed" if fails else "succeeded"
        sys.stdout.write(f"call {int(record.value.split()[0])} {began} {time.time()} {outcome}\n")
        if fails:
            self.failed.add(record.value)
            raise OSError("the service is unavailable")
        return self.out.emit(record)


class CallOnThreads(Call):
    def process_record(self, record):
        began = time.time()
        time.sleep(CALL_SECONDS)
        return self.end_call(record, began)


if __name__ == "__main__":
    call = CallOnThreads if sys.argv[1:] == ["threads"] else Call
    serve({"forward": Forward, "spin": Spin, "call": call}[job.work]())
