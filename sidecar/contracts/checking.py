"""Checking Kafka values against a schema and expectations, for the gate and for samples."""

from collections.abc import Callable, Iterable
from typing import Any

from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import Breach, Evaluator, Expectation
from sidecar.contracts.schemas import RecordValidator, Schema, SchemaError, parse_schema

FORMAT_CHECK = "format"
SCHEMA_CHECK = "schema"

Decode = Callable[[bytes], Any]


def json_decoder() -> Decode:
    return RecordValidator(parse_schema({})).decode


class Checker:
    """It keeps nothing between records, so that threads can share one."""

    def __init__(
        self,
        schema: Schema | None,
        expectations: Iterable[Expectation],
        decode: Decode | None = None,
    ) -> None:
        try:
            self._validator = RecordValidator(schema) if schema else None
        except SchemaError as error:
            raise ContractError(error.problems) from None
        self._decode = decode or (self._validator.decode if self._validator else json_decoder())
        self._expectations = tuple(expectations)

    def new_batch(self) -> Evaluator:
        return Evaluator(self._expectations)

    def check(self, value: bytes, batch: Evaluator) -> tuple[Any, list[Breach]]:
        """The decoded record, or None, and all that is wrong with it."""
        try:
            record = self._decode(value)
        except ValueError as error:
            return None, [Breach(FORMAT_CHECK, f"the value {error}")]
        violations = self._validator.violations(record) if self._validator else ()
        known = (
            Breach(SCHEMA_CHECK, str(found) if found.path else f"the record {found}")
            for found in violations
        )
        try:
            return record, batch.judge(record, known)
        except RecursionError:
            return None, [Breach(FORMAT_CHECK, "the value is nested too deeply to check")]
