"""Verdicts on generated pairs, held to stock validators and decoders that see the original schemas.

For a longer run, set SCHEMA_PAIRS to the number of pairs.
"""

import io
import json
import os
import re
from collections import Counter
from itertools import product
from random import Random

import avro.io
import avro.schema
import fastavro
import pytest

from sidecar.contracts.compatibility import Direction, compare
from sidecar.contracts.compatibility.json_schema.budget import Budget
from sidecar.contracts.compatibility.json_schema.regex import matching_strings
from sidecar.contracts.schemas import SchemaKind, parse_schema
from tests.support.schema_pairs import AvroSchemas, JsonSchemas, avro_kind
from tests.support.schemas import stock_validator

PAIRS = int(os.environ.get("SCHEMA_PAIRS", "120"))
pytestmark = pytest.mark.timeout(180 + PAIRS)


def check_json_pair(seed, tally):
    generator = JsonSchemas(Random(seed))
    old, new = generator.pair()
    validators = stock_validator(old), stock_validator(new)
    schemas = parse_schema(old), parse_schema(new)
    strict, lenient = compare(*schemas, strict=True), compare(*schemas)
    records = [generator.value(2) for _ in range(120)]
    # What the checker builds for each schema alone reaches deeper than chance does.
    for one in schemas:
        alone = compare(one, parse_schema({"not": {}}), strict=True).findings
        records += [json.loads(finding.example) for finding in alone if finding.example]

    for direction, (writer, reader) in zip(Direction, (validators, validators[::-1]), strict=True):
        context = f"seed {seed}, {direction}: {json.dumps(old)} -> {json.dumps(new)}"
        for finding in (*strict.findings, *lenient.findings):
            if finding.direction is direction and finding.proven:
                record = json.loads(finding.example)
                assert writer.is_valid(record) and not reader.is_valid(record), (context, finding)
        if strict.holds(direction):
            refuting = [one for one in records if writer.is_valid(one) and not reader.is_valid(one)]
            assert not refuting, (context, refuting[0])
            assert not any(one.direction is direction and one.proven for one in lenient.findings)
        proven = all(one.proven for one in strict.findings if one.direction is direction)
        tally["holds" if strict.holds(direction) else "refuted" if proven else "unproven"] += 1


def test_no_json_schema_verdict_is_refuted_and_every_example_is_confirmed():
    tally = Counter()
    for seed in range(PAIRS):
        check_json_pair(seed, tally)
    print(dict(tally))
    assert min(tally["holds"], tally["refuted"]) > PAIRS / 3
    assert tally["unproven"] <= PAIRS / 50


def random_model(pick, depth=2):
    """A schema of the usual sort, for which the default assumption is easy to state."""
    shape = pick.choice("ooaus" if depth else "s")
    if shape == "o":
        names = pick.sample("abc", pick.randint(0, 3))
        properties = {name: random_model(pick, depth - 1) for name in names}
        others = pick.choice([{}, {}, *({"additionalProperties": x} for x in (True, False))])
        required = names[: pick.randint(0, 1)]
        return {"type": "object", "properties": properties, "required": required, **others}
    if shape == "a":
        return {"type": "array", "items": random_model(pick, depth - 1)}
    if shape == "u":
        return {"anyOf": [random_model(pick, depth - 1), random_model(pick, depth - 1)]}
    return {"type": pick.choice(["integer", "number"])}


def nearly(schema, pick):
    """The same, but for one property or `additionalProperties` here and there."""
    if "properties" not in schema:
        return schema
    edited = schema | {"properties": {k: nearly(v, pick) for k, v in schema["properties"].items()}}
    if pick.random() < 0.5:
        edited["properties"].setdefault(pick.choice("abc"), {"type": "integer"})
        return edited
    return edited | {"additionalProperties": pick.random() < 0.5}


def declared_records(schema, pick):
    if "anyOf" in schema:
        return declared_records(pick.choice(schema["anyOf"]), pick)
    if "items" in schema:
        return [declared_records(schema["items"], pick) for _ in range(2)]
    if "properties" in schema:
        others = pick.sample("abcd", 2) if schema.get("additionalProperties") else ()
        return {name: "other" for name in others if name not in schema["properties"]} | {
            name: declared_records(child, pick)
            for name, child in schema["properties"].items()
            if name in schema["required"] or pick.random() < 0.7
        }
    return 1 if schema["type"] == "integer" else pick.choice([1, 0.5])


def test_a_writer_that_keeps_to_its_declared_properties_refutes_no_default_verdict():
    earned_by_the_assumption = 0
    for seed in range(PAIRS):
        pick = Random(seed)
        old = random_model(pick)
        new = random_model(pick) if seed % 2 else nearly(old, pick)
        schemas = parse_schema(old), parse_schema(new)
        if compare(*schemas).holds(Direction.BACKWARD):
            reader = stock_validator(new)
            assert all(reader.is_valid(declared_records(old, pick)) for _ in range(30)), seed
            earned_by_the_assumption += not compare(*schemas, strict=True).holds(Direction.BACKWARD)
    assert earned_by_the_assumption


PATTERN_FORMS = [
    *("{}{}", "{}{}", "^{}{}$", "(?:{}|{})"),
    *("(?:{})*", "(?:{})+?", "(?:{}){{1,2}}", "(?={}){}", "(?!{}){}"),
]


def random_pattern(pick, depth=3):
    if not depth or pick.random() < 0.2:
        return pick.choice(["a", "b", ".", "[^a]", r"\d", r"\W", "^", "$", r"\Z", ""])
    form = pick.choice(PATTERN_FORMS)
    return form.format(random_pattern(pick, depth - 1), random_pattern(pick, depth - 1))


def test_the_pattern_solver_agrees_with_re_on_every_short_string():
    texts = ["".join(letters) for n in range(4) for letters in product("ab1\n_-é٣", repeat=n)]
    for seed in range(PAIRS):
        pick = Random(seed)
        wanted, barred = (pick.choice(["", "(?a)"]) + random_pattern(pick) for _ in range(2))
        fitting = [t for t in texts if re.search(wanted, t) and not re.search(barred, t)]
        patterns = [(wanted, True), (barred, False)]
        found = list(matching_strings(patterns, 0, 3, Budget(1_000_000)))
        assert all(re.search(wanted, t) and not re.search(barred, t) for t in found), patterns
        assert bool(found) == bool(fitting), patterns


def fastavro_reads(writer, reader, record):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, writer, record)
    try:
        fastavro.schemaless_reader(io.BytesIO(stream.getvalue()), writer, reader)
    except (fastavro.read.SchemaResolutionError, ValueError):
        return None
    return stream.getvalue()


def meanings(value):
    """The dates, times and decimals in a record, which a reader must not get changed."""
    if isinstance(value, dict | list):
        inside = value.values() if isinstance(value, dict) else value
        return {one for item in inside for one in meanings(item)}
    return set() if isinstance(value, str | bytes | int | float | None) else {value}


def test_no_avro_verdict_is_refuted_by_a_real_encode_and_decode():
    tally = Counter()
    for seed in range(PAIRS):
        generator = AvroSchemas(Random(seed))
        pair = generator.pair()
        result = compare(*(parse_schema(one, SchemaKind.AVRO) for one in pair))
        for direction, (writer, reader) in zip(Direction, (pair, pair[::-1]), strict=True):
            context = f"seed {seed}: {json.dumps(writer)} -> {json.dumps(reader)}"
            tally[result.holds(direction)] += 1
            for _ in range(12 if result.holds(direction) else 0):
                data = fastavro_reads(writer, reader, generator.value(writer))
                assert data is not None, context
                written = fastavro.schemaless_reader(io.BytesIO(data), writer)
                if "logicalType" in json.dumps(reader) and "aliases" not in json.dumps(reader):
                    # Apache Avro applies the reader's logical types, where fastavro does not.
                    schemas = (avro.schema.parse(json.dumps(one)) for one in (writer, reader))
                    try:
                        read = avro.io.DatumReader(*schemas).read(
                            avro.io.BinaryDecoder(io.BytesIO(data))
                        )
                    except avro.errors.SchemaResolutionException:
                        continue  # It lacks enum defaults and some promotions.
                    assert meanings(read) <= meanings(written), context
            for finding in result.findings:
                if finding.direction is direction and "logicalType" not in json.dumps(pair):
                    assert finding.example, (context, finding)
                    records = readings(writer, json.loads(finding.example))
                    assert any(fastavro_reads(writer, reader, one) is None for one in records), (
                        context
                    )
                    tally["examples"] += 1
    print(dict(tally))
    assert min(tally[True], tally[False], tally["examples"]) > PAIRS / 6


def readings(schema, value):
    """Every Avro value that a plain JSON example can stand for."""
    kind = avro_kind(schema)
    if kind == "union":
        return [
            (branch.get("name", branch["type"]) if isinstance(branch, dict) else branch, one)
            for branch in schema
            for one in readings(branch, value)
        ]
    if kind == "record" and isinstance(value, dict):
        names = [field["name"] for field in schema["fields"]]
        options = [readings(field["type"], value.get(field["name"])) for field in schema["fields"]]
        return [dict(zip(names, values, strict=True)) for values in product(*options)]
    if kind == "array" and value and isinstance(value, list):
        return [[one] for one in readings(schema["items"], value[0])]
    if kind == "map" and value and isinstance(value, dict):
        return [{"key": one} for one in readings(schema["values"], value["key"])]
    if kind in ("bytes", "fixed") and isinstance(value, str):
        value = value.encode("latin-1")
    return [value] if fastavro.validate(value, schema, raise_errors=False) else []
