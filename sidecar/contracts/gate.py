"""The quality gate: a ready streamlet that passes good records and sets bad ones aside."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sidecar.contracts.checking import Checker
from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import Breach, Expectation, misfit
from sidecar.contracts.rules import parse_rules
from sidecar.contracts.schemas import Schema, SchemaKind, load_schema
from sidecar.contracts.store.store import Store, contract_at
from sidecar.descriptor import Descriptor, DescriptorError
from sidecar.sdk import (
    Batch,
    Emit,
    Forward,
    JsonInlet,
    JsonOutlet,
    Streamlet,
    StringParameter,
    describe,
)
from sidecar.text.terminal import printable

REASON_HEADER = "flow-rejected-reason"
PASSED_OUTLET = "out"
# A parameter with an empty default would be required.
NONE = "none"

_PARAMETERS = ("contract", "schema", "rules", "on-violation")
_REASON_MAX_LENGTH = 500


class BadRecord(Exception):
    """Fails the batch. It names the record by its offset, and quotes none of its values."""


@dataclass(frozen=True)
class GateRules:
    schema: Schema | None
    expectations: tuple[Expectation, ...]


def quality_gate(
    schema_name: str,
    *,
    name: str | None = None,
    reads: str | None = None,
    rejects: str | None = None,
) -> type[Streamlet]:
    """A streamlet class whose ports `in`, `out` and `rejected` carry `schema_name`.

    `reads` and `rejects` give `in` and `rejected` other schema names. The gate of `orders.v1`
    is named `orders-v1-gate`.
    """
    if not schema_name:
        raise ContractError("a gate needs a schema name, such as orders.v1")
    stem = re.sub("[^a-z0-9]+", "-", schema_name.lower())[:58].strip("-")
    members = {
        "name": name or f"{stem}-gate",
        "description": f"Passes the records that keep the rules of {schema_name}.",
        "inlet": JsonInlet("in", schema_name=reads or schema_name),
        "passed": JsonOutlet(PASSED_OUTLET, schema_name=schema_name),
        "rejected": JsonOutlet("rejected", schema_name=rejects or schema_name),
    }
    gate = type("QualityGate", (_Gate,), members)
    try:
        describe(gate)
    except DescriptorError as error:
        raise ContractError(error.problems) from None
    return gate


def is_gate(descriptor: Descriptor) -> bool:
    """By its shape, so that a gate may have any name."""
    keys = {parameter.key for parameter in descriptor.parameters}
    outlets = {port.name for port in descriptor.outlets}
    return keys.issuperset(_PARAMETERS) and outlets.issuperset((PASSED_OUTLET, "rejected"))


def gate_rules(schema_name: str, values: Mapping[str, object], folder: Path) -> GateRules:
    """What a gate that starts in `folder` with these parameters enforces."""
    own = own_rules(values)
    contract_path, schema_path = given(values, "contract"), given(values, "schema")
    schema = load_schema(folder / schema_path) if schema_path else None
    expectations = own
    if contract_path:
        path = folder / contract_path
        contract = Store(path).get(schema_name) if path.is_dir() else contract_at(path)
        if contract.schema_name != schema_name:
            raise ContractError(f"{path} is for {contract.schema_name}, not for {schema_name}")
        # A rule that could not be read would let bad records through.
        if contract.flaws and not contract.digest:
            raise ContractError(contract.flaws)
        contract.require_one_dataset()
        binding = (each for each in contract.expectations if not each.is_advisory)
        schema, expectations = contract.schema, (*binding, *own)
    if schema and schema.kind is not SchemaKind.JSON_SCHEMA:
        raise ContractError(f"a gate reads JSON, and {schema.path.name} is {schema.kind}")
    if schema and (problems := [problem for rule in own if (problem := misfit(rule, schema))]):
        raise ContractError(problems)
    return GateRules(schema, expectations)


def own_rules(values: Mapping[str, object]) -> tuple[Expectation, ...]:
    """The `rules` parameter, after every check of the parameters that needs no file."""
    rules = parse_rules(given(values, "rules"))
    files = [key for key in ("contract", "schema") if given(values, key)]
    if len(files) == 2:
        raise ContractError("give contract or schema, not both: a contract names its own schema")
    if not files and not rules:
        raise ContractError("there is nothing to enforce: set contract, schema or rules")
    return rules


def fails_batches(values: Mapping[str, object]) -> bool:
    choice = str(values.get("on-violation", "reject")).strip().lower()
    if choice not in ("reject", "fail"):
        raise ContractError(f"on-violation is reject or fail, not {values['on-violation']!r}")
    return choice == "fail"


def given(values: Mapping[str, object], key: str) -> str:
    """A parameter's text, which is empty if it is not set."""
    text = str(values.get(key, NONE)).strip()
    return "" if text == NONE else text


class _Gate(Streamlet):
    passed: JsonOutlet
    rejected: JsonOutlet

    contract = StringParameter(
        "contract", default=NONE, description="An ODCS file, or the folder of a contract store."
    )
    schema = StringParameter(
        "schema", default=NONE, description="A JSON Schema file, for a gate with no contract."
    )
    rules = StringParameter(
        "rules", default=NONE, description="Expectations, one a line, such as 'id: required'."
    )
    on_violation = StringParameter(
        "on-violation",
        default="reject",
        description="reject sends a bad record to the rejected outlet; fail fails its batch.",
    )

    def configure(self, values: dict[str, object]) -> None:
        super().configure(values)
        settings = self.config.as_dict()
        fails = fails_batches(settings)
        rules = gate_rules(self.passed.schema_name, settings, Path())
        self._checker, self._fails = Checker(rules.schema, rules.expectations), fails

    def process(self, batch: Batch) -> Iterator[Emit | Forward]:
        checker, decode = self._checker, self._checker.validator.decode
        evaluator = checker.new_batch()
        good = []
        for index, record in enumerate(batch):
            # A tombstone has no value to check, and holding it back would lose a deletion.
            breaches = [] if record.tombstone else checker.check(record.value, evaluator, decode)[1]
            if not breaches:
                good.append(index)
            elif self._fails:
                raise BadRecord(f"the record at offset {record.offset}: {_reason(breaches)}")
            else:
                # One that was repaired, sent again and is still bad has an older reason.
                headers = [header for header in record.headers if header[0] != REASON_HEADER]
                reason = (REASON_HEADER, _reason(breaches).encode())
                yield self.rejected.emit(record, headers=[*headers, reason])
        yield self.passed.forward(batch, good)


def _reason(breaches: list[Breach]) -> str:
    reason = printable("; ".join(dict.fromkeys(breach.reason for breach in breaches)))
    return reason if len(reason) <= _REASON_MAX_LENGTH else reason[:_REASON_MAX_LENGTH] + "..."
