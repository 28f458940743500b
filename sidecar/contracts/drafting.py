"""Drafting a contract for a blueprint's topic."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidecar.blueprint import Pipeline, Topic
from sidecar.config.settings import Settings
from sidecar.contracts import commitments
from sidecar.contracts.compatibility import Mode
from sidecar.contracts.errors import ContractError
from sidecar.contracts.expectations import misfit
from sidecar.contracts.naming import Version, split_schema_name
from sidecar.contracts.odcs.writing import new_document
from sidecar.contracts.schemas import Schema, load_schema
from sidecar.contracts.upstream import Upstream, duration_setting, port_named
from sidecar.contracts.verification import format_problem, retention_of
from sidecar.text.files import is_within
from sidecar.text.names import did_you_mean
from sidecar.text.yaml_text import to_yaml


@dataclass(frozen=True)
class Draft:
    """The file that was written, and what its author should know."""

    path: Path
    notes: tuple[str, ...]


def draft_contract(
    pipeline: Pipeline,
    topic: str,
    schema_path: Path,
    *,
    owner: str = "",
    mode: Mode = Mode.FULL,
    output: Path | None = None,
    overwrite: bool = False,
) -> Draft:
    """Write a first contract for a topic, given by its id or its name in Kafka.

    By default it goes beside the schema. A schema outside the folder of `output` is copied there.
    """
    found = _topic(pipeline, topic)
    streamlet, port = (*found.producers, *found.consumers)[0]
    carried = port_named(pipeline.streamlets[streamlet], port).contract
    dataset, major = split_schema_name(carried.schema_name)
    schema = load_schema(schema_path)
    if problem := format_problem(carried.format, schema):
        raise ContractError(f"the topic {found.id} {problem}")
    path = output or Path(os.path.relpath(_common_folder(schema)), f"{dataset}.odcs.yaml")
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise ContractError(f"{path}: a contract is a YAML file, such as {dataset}.odcs.yaml")
    if path.exists() and not overwrite:
        raise ContractError(f"{path} already exists; give --force to replace it")
    if path.exists() and any(path.samefile(file) for file in schema.files):
        raise ContractError(f"{path} is the schema itself")

    upstream = Upstream(pipeline, found)
    notes = upstream.notes
    expectations = []
    for expectation in upstream.expectations():
        if problem := misfit(expectation, schema):
            notes.append(f"left out '{expectation}': {problem}")
        else:
            expectations.append(expectation)
    sla = [*_retention(found, notes), *_time_limits(upstream, notes)]
    if not owner.strip():
        notes.append("it has no owner yet: fill in the username under team.members")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        document = new_document(
            dataset,
            Version(major, 0, 0),
            _beside(schema, path.parent, overwrite, notes),
            folder=path.parent,
            owner=owner,
            mode=mode,
            topic=found.name,
            server=_server(found),
            expectations=expectations,
            sla=sla,
            custom={
                "writers": [f"{pipeline.name}.{port}" for port in found.producers],
                "readers": [f"{pipeline.name}.{port}" for port in found.consumers],
                "upstream": [f"{pipeline.name}.{name}" for name in upstream.streamlets],
            },
        )
        path.write_bytes(to_yaml(document).encode())
    except OSError as error:
        raise ContractError(f"cannot write {error.filename or path}: {error.strerror}") from None
    return Draft(path, tuple(notes))


def _topic(pipeline: Pipeline, wanted: str) -> Topic:
    topics = {topic.name: topic for topic in pipeline.topics.values()} | dict(pipeline.topics)
    if wanted not in topics:
        hint = did_you_mean(wanted, topics) or f"; it has {', '.join(pipeline.topics)}"
        raise ContractError(f"{pipeline.path} has no topic {wanted!r}{hint}")
    return topics[wanted]


def _server(topic: Topic) -> tuple[str, str]:
    # ODCS requires a host, and a named cluster's address is known only where it is deployed.
    cluster = topic.cluster or "kafka"
    return cluster, topic.bootstrap_servers or f"kafka-cluster-{cluster}"


def _common_folder(schema: Schema) -> str:
    return os.path.commonpath([file.parent for file in schema.files])


def _beside(schema: Schema, folder: Path, overwrite: bool, notes: list[str]) -> Schema:
    if all(is_within(file, folder) for file in schema.files):
        return schema
    copies = {file: folder / file.relative_to(_common_folder(schema)) for file in schema.files}
    for file, copy in copies.items():
        if copy.is_symlink():
            raise ContractError(f"{copy} is a link that leads out of the contract's folder")
        if copy.exists() and not overwrite and copy.read_bytes() != file.read_bytes():
            raise ContractError(f"{copy} already exists; give --force to replace it")
    for file, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())
    notes.append(f"copied the schema to {copies[schema.files[0]]}; the contract follows that copy")
    return load_schema(copies[schema.files[0]], root=folder)


def _retention(topic: Topic, notes: list[str]) -> Iterator[dict[str, Any]]:
    seconds = retention_of(topic)
    if not seconds:
        notes.append("it promises no retention: the blueprint gives the topic no retention.ms")
    elif seconds == math.inf:
        yield {"property": commitments.RETENTION, "value": commitments.UNLIMITED}
    else:
        yield _duration(commitments.RETENTION, seconds, "The topic keeps a record this long.")


def _time_limits(upstream: Upstream, notes: list[str]) -> Iterator[dict[str, Any]]:
    streamlets = upstream.streamlets
    untimed = [key for key, one in streamlets.items() if not duration_setting(one, "batch-timeout")]
    route = upstream.slowest_route()
    if route is None:
        notes.append("it promises no latency: records can go round in a loop upstream")
    elif route.seconds:
        way = " > ".join(route.streamlets)
        yield _duration(commitments.LATENCY, route.seconds, f"The batch timeouts along {way}.")
        if untimed:
            notes.append(f"its latency leaves out {', '.join(untimed)}, with no batch-timeout")
    warnings = [duration_setting(each, "stall-warning-after") for each in streamlets.values()]
    if any(warnings):
        default = Settings(pipeline="", streamlet="", inlets=()).stall_warning_after
        longest = max(seconds or default for seconds in warnings)
        reason = "A stall upstream is reported within this time."
        yield _duration(commitments.TIME_TO_DETECT, longest, reason)


def _duration(name: str, seconds: float, description: str) -> dict[str, Any]:
    value, unit = commitments.in_largest_unit(seconds)
    return {"property": name, "value": value, "unit": unit, "description": description}
