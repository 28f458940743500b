"""What a partition's queue delivers, and where that leaves its position."""

import random

import pytest

from sidecar.records import Columns, RecordQueue, Row
from sidecar.records.layout import LOG_APPEND_TIME
from tests.support.batches import (
    PLENTY,
    altered,
    batch_of,
    in_transaction,
    marker,
    numbered,
    queue_of,
    take_all,
)

pytestmark = pytest.mark.usefixtures("loops")


def offsets(rows):
    return [row.offset for row in rows]


def test_a_cut_off_last_batch_is_fetched_again():
    first, second = batch_of(numbered(0, 1)), batch_of(numbered(2, 3))
    for cut in range(len(second)):
        queue = queue_of(first, second[:cut])
        assert (queue.fetch_offset, queue.largest_batch_bytes) == (2, len(first))
        queue.append(second)
        assert take_all(queue) == numbered(0, 1, 2, 3)


def test_a_fetch_is_held_until_its_last_record_is_taken():
    batch = batch_of(numbered(0, 1, size=1000), "zstd")
    queue = queue_of(batch)
    assert (queue.held_bytes, queue.opened_bytes) == (len(batch), 0)
    queue.take(1, PLENTY)
    assert queue.held_bytes == len(batch)
    assert queue.opened_bytes > 2000
    queue.take(1, PLENTY)
    assert (bool(queue), queue.held_bytes, queue.opened_bytes) == (False, 0, 0)


@pytest.mark.parametrize("seed", range(20))
def test_records_that_are_put_back_come_again_first_and_within_the_limits(seed):
    dice = random.Random(seed)
    batches = [
        numbered(*sorted(dice.sample(range(base, base + 10), 6)), size=dice.choice([1, 300]))
        for base in range(0, 100, 10)
    ]
    queue, kept = queue_of(*(batch_of(x, dice.choice(["none", "lz4"])) for x in batches)), []
    while queue:
        most, room = dice.choice([1, 4, 50]), dice.choice([100, 1000, PLENTY])
        before = queue.position + dice.choice([1, 7, 1000])
        records = queue.take(most, room, before)
        assert len(records) <= 1 or (len(records) <= most and records.nbytes <= room)
        assert all(row.offset < queue.position <= before for row in records.rows())
        done = dice.randint(1, len(records)) if records else 0
        if rest := records.slice(done, len(records)):
            queue.put_back(rest, rest.offset_at(0))
        kept += records.rows()[:done]
    assert kept == [row for batch in batches for row in batch]
    assert (queue.held_bytes, queue.position) == (0, queue.fetch_offset)


def test_a_large_cut_off_batch_is_not_held():
    whole = batch_of(numbered(0))
    assert queue_of(whole, batch_of(numbered(1, size=5000))[:-1]).held_bytes == len(whole)


def test_records_below_the_position_are_left_out():
    queue = queue_of(batch_of(numbered(0, 1)), batch_of(numbered(2, 3, 4)), position=3)
    assert take_all(queue) == numbered(3, 4)


def test_the_byte_limit_is_met_exactly_but_lets_one_record_through():
    two = Columns.from_rows(numbered(0, 1)).nbytes
    queue = queue_of(*(batch_of(numbered(n)) for n in range(6)))
    assert [len(queue.take(9, limit)) for limit in (two, two - 1, 0)] == [2, 1, 1]


def test_the_position_moves_over_what_compaction_removed():
    queue = queue_of(
        batch_of(numbered(2, 5), base_offset=0, last_offset_delta=9),
        altered(batch_of(numbered(10)), b"", record_count=0, last_offset_delta=4),
        batch_of(numbered(20), last_offset_delta=3),
    )
    steps = [(offsets(queue.take(1, PLENTY).rows()), queue.position) for _ in range(3)]
    assert steps == [([2], 5), ([5], 20), ([20], 24)]
    assert not queue
    assert queue.fetch_offset == 24


@pytest.mark.parametrize("before", range(13))
def test_nothing_at_or_past_before_is_taken_or_moved_over(before):
    queue = queue_of(
        batch_of(numbered(1, 3), last_offset_delta=4),
        in_transaction(1, 7, 8),
        marker(1, 9, commit=False),
        batch_of(numbered(11)),
        aborted=[(1, 7)],
    )
    first = offsets(take_all(queue, before))
    assert first == [n for n in (1, 3, 11) if n < before]
    assert queue.position == before
    assert first + offsets(take_all(queue)) == [1, 3, 11]
    assert queue.position == 12


def test_only_the_aborted_transactions_are_left_out():
    queue = queue_of(
        in_transaction(1, 0),
        marker(1, 1, commit=True),
        in_transaction(1, 2, 3),
        in_transaction(2, 4),
        batch_of(numbered(5)),
        in_transaction(1, 6),
        marker(1, 7, commit=False),
        in_transaction(1, 8),
        marker(2, 9, commit=True),
        marker(1, 10, commit=True),
        in_transaction(1, 11),
        marker(1, 12, commit=False),
        aborted=[(1, 11), (1, 2)],
    )
    assert offsets(take_all(queue)) == [0, 4, 5, 8]
    assert queue.position == 13


def test_an_aborted_transaction_may_span_fetches():
    queue = RecordQueue(0, PLENTY)
    queue.append(in_transaction(1, 0), [(1, 0)])
    queue.append(in_transaction(1, 1), [(1, 0)])
    assert queue
    assert (take_all(queue), queue.position) == ([], 2)
    queue.append(marker(1, 2, commit=False) + in_transaction(1, 3), [(1, 0)])
    assert offsets(take_all(queue)) == [3]


def test_a_marker_compacted_away_between_fetches_loses_no_later_record():
    queue = queue_of(in_transaction(1, 0), aborted=[(1, 0)])
    queue.append(in_transaction(1, 2) + marker(1, 3, commit=True), [])
    assert offsets(take_all(queue)) == [2]


def test_the_brokers_timestamp_replaces_the_producers():
    queue = queue_of(batch_of(numbered(0, 1), attributes=LOG_APPEND_TIME, max_timestamp=77))
    assert [row.timestamp for row in take_all(queue)] == [77, 77]


def test_odd_header_keys_are_repaired_and_counted_once():
    headers = [("", b"1"), ("XX", b"2"), ("é\ufffd", None)]
    batch = batch_of([Row(n, 0, None, b"", headers) for n in range(2)])
    body = batch[61:].replace(b"\x06\x00\x021", b"\x06\x01\x021").replace(b"XX", b"a\xff")
    queue = queue_of(altered(batch, body))
    for taken in (1, 2):
        [row] = queue.take(9, 1).rows()
        assert row.headers == (("", b"1"), ("a\ufffd", b"2"), ("é\ufffd", None))
        assert queue.repaired_header_keys == 2 * taken
