"""Parts of a contract, as its pages show them."""

import os
from pathlib import Path

from sidecar.catalog.site.graphs import count
from sidecar.contracts import Commitment, Contract
from sidecar.contracts.commitments import AVAILABILITY, FRESHNESS, ISO_DURATION
from sidecar.contracts.errors import reading_files
from sidecar.contracts.schemas.sources import MAX_BYTES
from sidecar.text.files import read_text
from sidecar.text.yaml_text import to_yaml


def promised(commitment: Commitment) -> str:
    """Its value, with a unit that needs no standard to read."""
    if commitment.name == AVAILABILITY and commitment.amount is not None:
        return f"{commitment.amount * 100:.12g}%"
    iso = ISO_DURATION.fullmatch(commitment.value)
    parts = iso.groupdict("0").items() if iso else ()
    return " ".join(count(int(n), unit) for unit, n in parts if int(n)) or commitment.value


def measured_on(commitment: Commitment) -> str:
    return commitment.element or ("the Kafka timestamp" if commitment.name == FRESHNESS else "")


def schema_files(contract: Contract) -> dict[str, str]:
    """Each text by its name in the contract's folder."""
    if contract.inline_schema:
        # Not the rest of the file, whose servers may say more than a site should.
        return {contract.path.name: to_yaml({"schema": contract.document["schema"]})}
    with reading_files():
        return {
            Path(os.path.relpath(file, contract.path.parent)).as_posix(): read_text(file, MAX_BYTES)
            for file in contract.schema.files
        }
