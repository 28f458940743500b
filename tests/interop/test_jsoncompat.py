"""`jsoncompat`, a checker and validator written by others, as a second opinion on our verdicts."""

import json
import subprocess
from random import Random

import pytest

from sidecar.contracts.compatibility import Direction, compare
from sidecar.contracts.schemas import parse_schema
from sidecar.contracts.schemas.json_slips import describes_no_record
from tests.support.kafka import skip_or_fail
from tests.support.schema_pairs import JsonSchemas
from tests.support.stock_sdk import Unavailable, build_environment

pytestmark = pytest.mark.long

REQUIREMENT = "jsoncompat==0.5.0"
ASK = """
import json, sys, jsoncompat

def opinion(writer, reader, examples):
    try:
        holds = jsoncompat.check_compat(writer, reader, "deserializer")
        writes, reads = jsoncompat.validator_for(writer), jsoncompat.validator_for(reader)
    except ValueError:  # A schema that it does not support.
        return None
    return holds, all(writes.is_valid_json(e) and not reads.is_valid_json(e) for e in examples)

json.dump([opinion(*question) for question in json.load(sys.stdin)], sys.stdout)
"""


def test_jsoncompat_confirms_our_examples_and_mostly_shares_our_verdicts():
    try:
        python = build_environment(REQUIREMENT)
    except Unavailable as reason:
        skip_or_fail(str(reason))
    questions, ours = [], []
    for seed in range(600):
        old, new = JsonSchemas(Random(seed)).pair()
        # It reads only 2020-12, and differs from Python's validator on formats and on `$`.
        if any(word in json.dumps([old, new]) for word in ("$schema", "format", '$"')):
            continue
        if any(isinstance(each, dict) and describes_no_record(each) for each in (old, new)):
            continue
        result = compare(parse_schema(old), parse_schema(new), strict=True)
        examples = [f.example for f in result.findings if f.direction is Direction.BACKWARD]
        questions.append((json.dumps(old), json.dumps(new), list(filter(None, examples))))
        ours.append(result.holds(Direction.BACKWARD))
    answer = subprocess.run(
        [python, "-c", ASK],
        input=json.dumps(questions),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    judged = [
        (question, holds, *theirs)
        for question, holds, theirs in zip(questions, ours, json.loads(answer.stdout), strict=True)
        if theirs
    ]
    assert len(judged) > 200
    assert [question for question, _, _, confirmed in judged if not confirmed] == []
    # Where it says yes and we say no, its own validator has just confirmed our example.
    assert all(question[2] for question, holds, proven, _ in judged if proven and not holds)
    # It says no whenever it has no proof, so we may prove more.
    agreeing = sum(holds == proven for _, holds, proven, _ in judged)
    print(f"{agreeing} of {len(judged)} verdicts agree")
    assert agreeing > 0.8 * len(judged)
