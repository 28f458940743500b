"""Fuzzes the parsers of Kafka batches and of columns: `python -m tests.chaos.fuzz_records [60]`.

The kernel is built with AddressSanitizer and UndefinedBehaviorSanitizer in a scratch folder, and
gets the same mutated input as its twin. They must give the same result or the same error. Each
case follows from its number alone, so `--first NUMBER` repeats a failure.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from dataclasses import astuple, replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from sidecar import records
from sidecar.records import SAME, Columns, Row, _twin
from sidecar.records.compression import compress
from sidecar.records.layout import CODECS, CONTROL, TRANSACTIONAL, pack_int32s, pack_int64s
from tests.support.batches import altered, batch_of, using

SOURCES = Path(records.__file__).parent
EXPECTED_ERRORS = (records.UnreadableBatch, records.MalformedColumns, records.EmitsTooLarge)
EDGE_BYTES = [
    *(bytes([byte]) for byte in (0, 1, 2, 0x7E, 0x7F, 0x80, 0xFF)),
    b"\xfe\xff\xff\xff\x0f",
    b"\xfe" + b"\xff" * 8 + b"\x01",
    *(pack_int32s([number]) for number in (-3, -2, -1, 0, 1, 2**31 - 1, -(2**31))),
]
EDGE_NUMBERS = [-1, 0, 1, 2, 3, 100, 2**31 - 1]


def some_bytes(rng):
    size = rng.choice([None, 0, 1, 3, 8, 63, 64, 200])
    return None if size is None else (rng.randbytes(4) * 50)[:size]


def some_rows(rng, offset=0):
    rows = []
    for _ in range(rng.randint(1, 5)):
        names = rng.choices(["", "h", "naïve", "\U0001f600"], k=rng.choice([0, 0, 1, 3]))
        headers = [(name, some_bytes(rng)) for name in names]
        rows.append(Row(offset, rng.getrandbits(41), some_bytes(rng), some_bytes(rng), headers))
        offset += rng.choice([1, 1, 1, 4])
    return rows


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randint(0, len(data))
        new = rng.choice(EDGE_BYTES) if rng.random() < 0.6 else rng.randbytes(1)
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + rng.randint(1, 4)]
            case 2:
                data[at:at] = new
            case 3:
                data[at - at % 4 : at - at % 4 + len(new)] = new
            case _:
                data[at : at + len(new)] = new
    return bytes(data)


def some_batch(rng, rows):
    """Most damage is given a matching CRC, or it would never reach the parser."""
    attributes = rng.choice([0, 0, 0, 8, TRANSACTIONAL, TRANSACTIONAL | CONTROL])
    batch = batch_of(rows, producer_id=rng.randrange(2))
    body = mutated(rng, batch[61:]) if rng.random() < 0.3 else batch[61:]
    if rng.random() < 0.3:
        codec = rng.randrange(1, len(CODECS))
        attributes |= codec
        body = compress(CODECS[codec], memoryview(body))
        body = mutated(rng, body) if rng.random() < 0.3 else body
    batch = altered(batch, body, attributes=attributes)
    if rng.random() < 0.1:
        field = rng.choice(["record_count", "last_offset_delta", "base_offset", "base_timestamp"])
        batch = altered(batch, **{field: rng.choice(EDGE_NUMBERS)})
    if rng.random() < 0.05:
        batch = altered((mutated(rng, batch[:61]) + batch)[:61], body)
    return mutated(rng, batch) if rng.random() < 0.05 else batch


def fetch_case(rng):
    fetches, offset = [], 0
    for _ in range(rng.randint(1, 2)):
        data = b""
        for _ in range(rng.randint(1, 3)):
            rows = some_rows(rng, offset)
            offset = rows[-1].offset + rng.choice([1, 1, 3])
            data += some_batch(rng, rows)
        fetches.append((data, [(0, rng.randrange(offset))] * rng.randrange(2)))
    position, cap = rng.choice([0, 0, 2, 7]), rng.choice([300, 100_000, 100_000])
    takes = [
        (rng.choice([1, 3, 99]), rng.choice([0, 600, 9999]), rng.choice([None, rng.randrange(30)]))
        for _ in range(3)
    ]

    def run(_loops):
        queue = records.RecordQueue(position, cap)
        for data, aborted in fetches:
            queue.append(data, aborted)
            yield queue.fetch_offset, queue.largest_batch_bytes, queue.broken
        for limits in itertools.chain(takes, itertools.repeat((99, 9999, None))):
            if not queue:
                break
            taken = queue.take(*limits)
            taken.validate()
            yield astuple(taken), queue.position, queue.repaired_header_keys, queue.held_bytes

    return run


def damaged_columns(rng, columns):
    name = rng.choice(Columns.__slots__)
    if name == "count":
        return replace(columns, count=rng.choice([*EDGE_NUMBERS, 2**61 + columns.count]))
    return replace(columns, **{name: mutated(rng, getattr(columns, name))})


def some_parts(rng, count):
    """An answer's columns, each of which is all given, all the source's, or a mixture."""

    def column(make):
        share = rng.choice([0, 0.5, 1])
        return [SAME if rng.random() < share else make() for _ in range(count)]

    key_lengths, keys = _twin.pack_column(column(lambda: some_bytes(rng)))
    value_lengths, values = _twin.pack_column(column(lambda: some_bytes(rng)))
    headers = column(lambda: some_rows(rng)[0].headers)
    parts = replace(
        Columns.from_rows([Row(0, 0, None, None, own) for own in headers if own != SAME]),
        count=count,
        offsets=b"",
        timestamps=pack_int64s(column(lambda: rng.choice([-1, 0, 2**63 - 1]))),
        key_lengths=key_lengths,
        keys=keys,
        value_lengths=value_lengths,
        values=values,
        header_counts=pack_int32s([SAME if own == SAME else len(own) for own in headers]),
    )
    for name in ("timestamps", "key_lengths", "value_lengths", "header_counts"):
        if rng.random() < 0.1:
            parts = replace(parts, **{name: b""})
    return parts


def answer_case(rng):
    batch = Columns.from_rows(some_rows(rng))
    sources = list(range(batch.count))
    if rng.random() < 0.6:
        sources = rng.choices([-1, *sources * 3], k=rng.randrange(7))
    parts, sources = some_parts(rng, len(sources)), pack_int32s(sources)
    match rng.randrange(8):
        case 0:
            sources = mutated(rng, sources)
        case 1:
            batch = damaged_columns(rng, batch)
        case 2 | 3 | 4:
            parts = damaged_columns(rng, parts)
    max_bytes, partitions = rng.choice([600, 99_999, 99_999]), rng.choice([1, 2, 7, 200])

    def run(_loops):
        emits = records.resolve_emits(batch, sources, parts, max_bytes)
        yield astuple(emits), emits is batch
        for number, group in records.split_by_partition(emits, partitions, 0).items():
            yield number, encoded(records.split_by_size(group, 500))

    return run


def columns_case(rng):
    """Every loop must be safe on its own, on columns that nobody has validated."""
    columns = damaged_columns(rng, Columns.from_rows(some_rows(rng)))
    use = rng.choice(
        [
            lambda loops: columns.validate(),
            lambda loops: loops.split_column(columns.value_lengths, columns.values),
            lambda loops: loops.total(columns.key_lengths, 1, 3),
            lambda loops: loops.empty_to_null(columns.value_lengths),
            lambda loops: loops.partition(columns, 3, 0),
            lambda loops: loops.cut_points(columns, 400),
            lambda loops: loops.murmur2(columns.keys),
            lambda loops: loops.crc32c(columns.values * 5),
            lambda loops: encoded([columns]),
        ]
    )

    def run(loops):
        yield use(loops)

    return run


def encoded(parts):
    return records.encode_batch(
        parts, compression="none", producer_id=1, producer_epoch=2, base_sequence=3, now_ms=4
    )


def outcome_of(run, loops):
    results = []
    try:
        with using(loops):
            for result in run(loops):
                results.append(result)
    except EXPECTED_ERRORS as error:
        return type(error).__name__, str(error), results
    return "accepted", "", results


def compare(kernel, numbers):
    """Runs the numbered cases on the kernel and on the twin, and counts how they ended."""
    outcomes = Counter()
    for number in numbers:
        rng = random.Random(number)
        run = rng.choice([fetch_case, fetch_case, answer_case, answer_case, columns_case])(rng)
        try:
            ours, twins = outcome_of(run, kernel), outcome_of(run, _twin)
            assert ours == twins, f"the kernel gives\n{ours}\nbut the twin gives\n{twins}"
        except Exception as error:
            error.add_note(f"in case {number}")
            raise
        outcomes[ours[0]] += 1
    return outcomes


def build_sanitized(sources, folder):
    code, library = folder / "_kernel.c", folder / "_kernel.so"
    cython = [sys.executable, "-m", "cython", "--module-name", "sidecar.records._kernel"]
    subprocess.run([*cython, sources / "_kernel.pyx", "-o", code], check=True)
    flags = ["-shared", "-fPIC", "-O1", "-g", "-fno-strict-aliasing", "-fno-omit-frame-pointer"]
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    includes = ["-I", sources, "-I", sysconfig.get_path("include")]
    subprocess.run(["gcc", *flags, *sanitizers, *includes, code, "-o", library], check=True)
    return library


def fuzz(library, seconds, first):
    spec = spec_from_file_location("sanitized._kernel", library)
    kernel = module_from_spec(spec)
    spec.loader.exec_module(kernel)
    deadline = time.monotonic() + seconds
    # A sanitizer ends the process on the spot, so the case in hand is kept where the parent looks.
    with library.with_name("case").open("wb", buffering=0) as note:

        def numbers():
            for number in itertools.count(first):
                if time.monotonic() > deadline:
                    return
                os.pwrite(note.fileno(), b"%d" % number, 0)
                yield number

        outcomes = compare(kernel, numbers())
    print(f"{outcomes.total()} cases from number {first}, no fault: {dict(outcomes.most_common())}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=60)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--sources", type=Path, default=SOURCES, help="the kernel's folder")
    parser.add_argument("--library", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.library:
        return fuzz(options.library, options.seconds, options.first)

    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    environment = {
        **os.environ,
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:allocator_may_return_null=1",
        # Python's own allocator would hide the edges of small objects from the sanitizer.
        "PYTHONMALLOC": "malloc",
        "FLOW_KERNEL": "python",
    }
    with tempfile.TemporaryDirectory() as folder:
        library = build_sanitized(options.sources, Path(folder))
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--library", library]
        if subprocess.run(command, env=environment).returncode:
            case = library.with_name("case")
            sys.exit(f"failed; repeat with --first {case.read_text()}" if case.exists() else 1)
    return None


if __name__ == "__main__":
    main()
