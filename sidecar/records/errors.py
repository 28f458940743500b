"""What can be wrong with records. No message here ever holds a record's bytes."""


class MalformedColumns(ValueError):
    """Columns that contradict each other: the fault of whoever packed them."""


class EmitsTooLarge(ValueError):
    """An answer that would outgrow its limit once its references are filled in."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(f"the emits of one batch take more than {max_bytes} bytes")


class UnreadableBatch(Exception):
    """A fetched Kafka batch that cannot be delivered, so its partition stops at `offset`."""

    def __init__(self, offset: int, reason: str) -> None:
        super().__init__(f"the Kafka batch at offset {offset} {reason}")
        self.offset = offset


class CorruptBatch(UnreadableBatch):
    """The bytes are damaged."""

    def __init__(self, offset: int, damage: str) -> None:
        super().__init__(offset, f"is corrupt: {damage}")


class BatchTooLarge(UnreadableBatch):
    """The bytes may be sound, but they decompress to more than is allowed."""

    def __init__(self, offset: int, max_bytes: int) -> None:
        super().__init__(offset, f"decompresses to more than {max_bytes} bytes")
