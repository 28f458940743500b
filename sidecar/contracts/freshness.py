"""Which commitments limit the age of the newest record, and where a record's time is."""

from collections.abc import Iterator

from sidecar.contracts.commitments import FRESHNESS, LATENCY, Commitment
from sidecar.contracts.model import Contract


def age_limits(contract: Contract) -> Iterator[tuple[Commitment, str | None]]:
    """Each with its field, which is "" for Kafka's timestamp and None if there is no such field.

    The standard's word for freshness is latency, measured on an element. Without an element, a
    latency is the time that a record may take to arrive, of which its age says nothing.
    """
    for each in contract.commitments:
        if each.amount and (each.name == FRESHNESS or (each.name == LATENCY and each.element)):
            yield each, _field(contract, each.element)


def _field(contract: Contract, elements: str) -> str | None:
    """ODCS writes an element as OBJECT or OBJECT.FIELD, and may list several."""
    own = ("", contract.entry, contract.topic)
    paths = {each.get("name"): path for path, each in contract.properties.items()}
    paths |= {field.path: field.path for field in contract.schema.fields}
    for element in map(str.strip, elements.split(",")):
        if element in own and element not in paths:
            return ""
        for name in (element.removeprefix(f"{owner}.") for owner in own[::-1]):
            if name in paths:
                return paths[name]
    return None
