"""A batch: records of one partition, as objects or as columns."""

from collections.abc import Iterator
from dataclasses import dataclass

from sidecar.records import Columns, split_column
from sidecar.records.layout import read_int64s
from sidecar.sdk._position import WatchedRecords, offset_being_processed
from sidecar.sdk._record import Delivery, Record, delivered_records, to_row


@dataclass(init=False)
class _Fields:
    inlet: str
    partition: int
    records: list[Record]


class Batch(_Fields):
    """Records of one partition, in offset order.

    `Record` objects are built when the batch is first iterated. `keys()`, `values()`, `offsets()`,
    `timestamps()`, `columns` and `Outlet.forward` work without them.
    """

    def __init__(self, inlet: str, partition: int, records: list[Record]) -> None:
        self.inlet = inlet
        self.partition = partition
        self._records: list[Record] | None = records
        # The records in the order of the columns, whatever the streamlet does to its own list.
        # It is set after that list so that it is freed after it: see `_SharingColumns`.
        self._in_order = list(records)
        self._columns: Columns | None = None
        self._delivery: Delivery | None = None

    @classmethod
    def from_columns(cls, inlet: str, partition: int, columns: Columns) -> "Batch":
        """A batch as the sidecar delivers it."""
        batch = cls(inlet, partition, [])
        batch._records, batch._columns = None, columns
        batch._delivery = Delivery(inlet, partition, columns)
        return batch

    @property
    def records(self) -> list[Record]:  # type: ignore[override]
        return self._build_records()

    def _build_records(self) -> list[Record]:
        if self._records is None:
            assert self._delivery is not None
            self._in_order = delivered_records(self.columns, self._delivery)
            self._records = WatchedRecords(self._in_order)
        return self._records

    def _may_name_schemas(self) -> bool:
        """Whether a header might name a value's schema. If so, the records are built."""
        if self._delivery is not None and not self._delivery.may_name_schemas:
            return False
        self._build_records()
        return True

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)

    def __len__(self) -> int:
        return self.columns.count if self._records is None else len(self._records)

    def __repr__(self) -> str:
        # No contents: this ends up in logs.
        return f"<Batch of {len(self)} records from {self.inlet!r}, partition {self.partition}>"

    @property
    def columns(self) -> Columns:
        """The raw buffers, laid out as `flow.packed.v1.Columns` describes."""
        if self._columns is None:
            self._columns = Columns.from_rows([to_row(record) for record in self._in_order])
        return self._columns

    def keys(self) -> list[bytes | None]:
        return split_column(self.columns.key_lengths, self.columns.keys)

    def values(self) -> list[bytes | None]:
        """None stands for a tombstone."""
        return split_column(self.columns.value_lengths, self.columns.values)

    def offsets(self) -> list[int]:
        return list(read_int64s(self.columns.offsets))

    def timestamps(self) -> list[int]:
        return list(read_int64s(self.columns.timestamps))

    def _offset_of(self, error: BaseException) -> int | None:
        if self.columns.count == 1:
            return self.columns.offset_at(0)
        if isinstance(self._records, WatchedRecords) and self._delivery is not None:
            return offset_being_processed(error, self._records, self._delivery)
        return None
