"""Holding a pipeline to the published contracts. This only ever adds problems."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from sidecar.blueprint import Pipeline, PortPath, Problem, Topic
from sidecar.contracts.commitments import RETENTION
from sidecar.contracts.compatibility import Direction, Finding, compare
from sidecar.contracts.compatibility.protobuf import misreadings
from sidecar.contracts.errors import ContractError
from sidecar.contracts.gate import fails_batches, is_gate, own_rules
from sidecar.contracts.model import Contract, Status
from sidecar.contracts.naming import split_schema_name
from sidecar.contracts.schemas import Schema, SchemaKind, parse_schema
from sidecar.contracts.schemas.protobuf import record_of
from sidecar.contracts.store import Store
from sidecar.contracts.upstream import parameters, port_named
from sidecar.descriptor import port_schemas
from sidecar.registry import protobuf, protoc
from sidecar.text.files import UnreadableFile
from sidecar.text.units import format_duration

_KINDS = {"json": SchemaKind.JSON_SCHEMA, "avro": SchemaKind.AVRO, "protobuf": SchemaKind.PROTOBUF}


@dataclass(frozen=True)
class Verification:
    problems: list[Problem]
    notes: list[str]


def verify_pipeline(pipeline: Pipeline, store: Store) -> Verification:
    """Each port on a topic needs a contract in force, and each topic the retention it promises."""
    result = Verification([], [])
    try:
        store.datasets()
    except ContractError as error:
        result.problems.extend(Problem(store.folder, "", text) for text in error.problems)
        return result
    for topic in pipeline.topics.values():
        for is_problem, text in _topic_findings(pipeline, topic, store):
            key = f"blueprint.topics.{topic.id}"
            if is_problem:
                result.problems.append(Problem(pipeline.path, key, text))
            else:
                result.notes.append(f"{pipeline.path}: {key}: {text}")
    result.problems.extend(_gate_problems(pipeline))
    return result


def retention_of(topic: Topic) -> float | None:
    """In seconds. None if the blueprint leaves it to the broker."""
    try:
        milliseconds = int(topic.settings["retention.ms"])
    except (KeyError, ValueError):
        return None
    return math.inf if milliseconds < 0 else milliseconds / 1000


def format_problem(port_format: str, schema: Schema) -> str | None:
    """Inline properties fit any format, and a kind of schema that only describes fits most."""
    is_bound = port_format == "protobuf" or schema.kind in (SchemaKind.JSON_SCHEMA, SchemaKind.AVRO)
    if not (is_bound and schema.files) or _KINDS.get(port_format) is schema.kind:
        return None
    return f"carries {port_format}, but the schema {schema.path.name} is {schema.kind}"


def _topic_findings(pipeline: Pipeline, topic: Topic, store: Store) -> Iterator[tuple[bool, str]]:
    """Each with whether it is a problem, and not just a note."""
    ports = (*topic.producers, *topic.consumers)
    # The pipeline is verified, so all of a topic's ports carry the same.
    carried = port_named(pipeline.streamlets[ports[0].streamlet], ports[0].port).contract
    try:
        split_schema_name(carried.schema_name)
        published = store.history(carried.schema_name)
    except ContractError as error:
        yield from ((True, f"{_names(ports)}: {problem}") for problem in error.problems)
        return
    try:
        contract = store.get(carried.schema_name)
        mismatch = format_problem(carried.format, contract.schema)
    except ContractError as error:
        lead = _names(ports) if published else f"the contract of {_names(ports)} is missing"
        yield from ((True, f"{lead}: {problem}") for problem in error.problems)
        return
    if mismatch:
        yield True, mismatch
    else:
        for port in ports:
            yield from schema_findings(pipeline, port, port in topic.producers, contract)
    written = {each.name for each in pipeline.topics.values() if each.producers}
    if topic.producers and contract.topic and contract.topic not in written:
        where = f"{topic.name}, but the topic of {contract} is {contract.topic}"
        yield False, f"{_names(topic.producers)} writes {contract.schema_name} to {where}"
    if contract.status is not Status.ACTIVE:
        state = f"{contract.schema_name}, which is {contract.status}: {contract.deprecation}"
        yield from ((True, f"{port} reads {state}") for port in topic.consumers)
        # A deprecated dataset must still be written until its last reader has moved.
        is_retired = contract.status is Status.RETIRED
        yield from ((is_retired, f"{port} writes {state}") for port in topic.producers)
    yield from _retention_findings(topic, contract)


def schema_findings(
    pipeline: Pipeline, path: PortPath, writes: bool, contract: Contract
) -> Iterator[tuple[bool, str]]:
    streamlet = pipeline.streamlets[path.streamlet]
    port = port_named(streamlet, path.port)
    file = pipeline.descriptor_files.get(streamlet.descriptor.name)
    unchecked = f"the schema of {path} is not checked against {contract}"
    try:
        if (saved := port_schemas.saved_schema(file, port)) is None:
            if port.contract.format in port_schemas.FORMATS_WITH_SCHEMAS:
                yield False, f"{unchecked}; save it with flow descriptor STREAMLET --output {file}"
            return
        findings = [] if saved.schema is None else _misreadings(saved, contract.schema, writes)
    except (UnreadableFile, ValueError) as error:
        yield True, f"{unchecked}: {error}; run flow descriptor again"
        return
    if findings is None:
        yield False, f"{unchecked}, whose schema is in another language"
    lead = f"readers of {contract} cannot read {path}"
    lead = lead if writes else f"{path} cannot read {contract}"
    own = "new" if writes else "old"
    for finding in findings or ():
        why = re.sub(f"the {own} (schema|one)", "the port", finding.reason)
        why = re.sub("the (old|new) (schema|one)", "the contract", why)
        yield True, f"{lead}: {finding.path}: {why}"


def _misreadings(
    port: port_schemas.PortSchema, schema: Schema, writes: bool
) -> list[Finding] | None:
    """The reader's schema counts as the old one. None if the two cannot be compared."""
    if _KINDS.get(port.format) is not schema.kind:
        return None
    if schema.kind is SchemaKind.PROTOBUF:
        # Only the one message counts, and not the rest of either file.
        own = protobuf.from_document(port.schema)
        theirs = record_of(schema, protoc.build_pool(schema.document))
        return misreadings(own, theirs) if writes else misreadings(theirs, own)
    own = parse_schema(port.schema, schema.kind, "its saved schema")
    comparison = compare(schema, own) if writes else compare(own, schema)
    return [each for each in comparison.findings if each.direction is Direction.FORWARD]


def _retention_findings(topic: Topic, contract: Contract) -> Iterator[tuple[bool, str]]:
    promised = contract.commitment(RETENTION)
    if promised is None or promised.amount is None:
        return
    kept = retention_of(topic)
    promise = f"the retention of {promised.value} that {contract} promises"
    if kept is None and topic.managed:
        yield False, f"sets no retention.ms, so the broker's default must cover {promise}"
    elif kept is not None and round(kept, 3) < round(promised.amount, 3):
        yield True, f"keeps records for {format_duration(kept)}, which is below {promise}"
    if not topic.settings.get("retention.bytes", "-1").startswith("-"):
        yield False, f"retention.bytes can remove records sooner than {promise}"


def _gate_problems(pipeline: Pipeline) -> Iterator[Problem]:
    """Files are left alone: a gate's paths are those of the place where it runs."""
    for name, streamlet in pipeline.streamlets.items():
        if not is_gate(streamlet.descriptor):
            continue
        values = parameters(streamlet)
        problems = []
        try:
            own_rules(values)
            if not fails_batches(values) and "rejected" not in streamlet.topics:
                problems.append("its outlet rejected is on no topic, so bad records would be lost")
        except ContractError as error:
            problems += error.problems
        yield from (Problem(pipeline.path, f"blueprint.streamlets.{name}", p) for p in problems)


def _names(ports: tuple[PortPath, ...]) -> str:
    return ", ".join(map(str, ports))
