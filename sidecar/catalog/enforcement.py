"""Whether a port fails or sets aside, at run time, a record that does not fit its contract."""

from contextlib import suppress

from sidecar import blueprint
from sidecar.contracts import Contract, ContractError
from sidecar.contracts.gate import PASSED_OUTLET, given, is_gate
from sidecar.contracts.schemas import SchemaKind, load_schema
from sidecar.contracts.upstream import parameters, port_named
from sidecar.contracts.verification import schema_findings
from sidecar.descriptor.port_schemas import saved_schema


def check_of(
    pipeline: blueprint.Pipeline, path: blueprint.PortPath, writes: bool, contract: Contract
) -> tuple[bool, list[str]]:
    """Whether the port is held to the contract, and how its own schema contradicts that."""
    streamlet = pipeline.streamlets[path.streamlet]
    if is_gate(streamlet.descriptor) and path.port == PASSED_OUTLET:
        return _gate_holds(streamlet, contract), []
    if findings := list(schema_findings(pipeline, path, writes, contract)):
        return False, [text for is_problem, text in findings if is_problem]
    file = pipeline.descriptor_files.get(streamlet.descriptor.name)
    saved = saved_schema(file, port_named(streamlet, path.port))
    if saved is None or saved.schema is None:
        return False, []
    # An inlet that can read all of the contract's records may accept others too.
    return writes or not any(schema_findings(pipeline, path, True, contract)), []


def _gate_holds(gate: blueprint.Streamlet, contract: Contract) -> bool:
    values = parameters(gate)
    if contract.schema.kind is not SchemaKind.JSON_SCHEMA:
        return False
    # The path may be one inside an image. A gate does not start on another name's contract.
    if given(values, "contract"):
        return True
    if path := given(values, "schema"):
        with suppress(ContractError):
            return bool(load_schema(gate.directory / path).document == contract.schema.document)
    return False
