"""What a broker cannot be brought to show in a test's time."""

from sidecar.kafka.outbox import Outbox, PendingWrite, Piece
from sidecar.records import Columns, Row
from sidecar.records.layout import BatchHeader
from tests.support.scripted_streamlet import asynchronous

RECORDS = Columns.from_rows([Row(n, 0, None, b"") for n in range(10)])


@asynchronous
async def test_a_producer_id_is_used_up_before_its_sequence_can_wrap():
    outbox, write = Outbox("out", "none"), PendingWrite(print)

    def send():
        outbox.add(Piece(write, RECORDS))
        header = BatchHeader.read(outbox.seal(1 << 20))
        outbox.confirm()
        return header.producer_id, header.base_sequence

    outbox.producer, outbox._sequence = (7, 0), 2**30 - 15
    assert [send(), send()] == [(7, 2**30 - 15), (7, 2**30 - 5)]
    assert (outbox.producer, outbox.spent_producer) == (None, (7, 0))
    outbox.producer = (8, 0)
    assert send() == (8, 0)
