"""Checking Kafka values against a schema and expectations, for the gate and for samples."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from sidecar.contracts.expectations import Breach, Evaluator, Expectation
from sidecar.contracts.schemas import RecordValidator, Schema, parse_schema

FORMAT_CHECK = "format"
SCHEMA_CHECK = "schema"

_Value = TypeVar("_Value")


class Checker:
    """It keeps nothing between records, so that threads can share one."""

    def __init__(self, schema: Schema | None, expectations: Iterable[Expectation]) -> None:
        self.validator = RecordValidator(schema or parse_schema({}))
        self.new_batch = partial(Evaluator, tuple(expectations))

    def check(
        self, value: _Value, batch: Evaluator, decode: Callable[[_Value], Any]
    ) -> tuple[Any, list[Breach]]:
        """The record, or None, and all that is wrong with it. `decode` gives plain JSON values."""
        try:
            record = decode(value)
            known = (
                Breach(SCHEMA_CHECK, str(found) if found.path else f"the record {found}")
                for found in self.validator.violations(record)
            )
            return record, batch.judge(record, known)
        except ValueError as error:
            return None, [Breach(FORMAT_CHECK, f"the value {error}")]
        except RecursionError:
            return None, [Breach(FORMAT_CHECK, "the value is nested too deeply to check")]
