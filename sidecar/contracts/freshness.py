"""Telling how old a record is."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from sidecar.contracts.commitments import FRESHNESS
from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import unknown_field, values_at
from sidecar.contracts.model import Contract

# As seconds this is the year 5138, and as milliseconds 1973.
_SMALLEST_MILLISECONDS = 1e11


def time_field(contract: Contract) -> str | None:
    """The field that freshness is measured by, or None for Kafka's own timestamp."""
    commitment = contract.commitment(FRESHNESS)
    if commitment is None or not commitment.element:
        return None
    # ODCS writes an element as OBJECT.FIELD.
    owner = contract.document["schema"][0].get("name")
    fields = {field.path for field in contract.schema.fields}
    path = commitment.element.removeprefix(f"{owner}.")
    for candidate in (path, commitment.element):
        if candidate in fields:
            return candidate
    raise ContractError(f"the element of freshness: {unknown_field(path, contract.schema)}")


def times_in(record: object, field: str) -> Iterator[float]:
    """Seconds since 1970, from ISO 8601 text (UTC if it names no zone) or from a number."""
    for _, value in values_at(record, field):
        if isinstance(value, str):
            with suppress(ValueError):
                value = datetime.fromisoformat(value)
        if isinstance(value, datetime):
            yield value.replace(tzinfo=value.tzinfo or UTC).timestamp()
        elif isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < 1e14:
            yield value / 1000 if value >= _SMALLEST_MILLISECONDS else value
