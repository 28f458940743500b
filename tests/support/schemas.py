"""Checking the examples of findings with a stock validator, on the schemas as they were written."""

import json

import jsonschema

from sidecar.contracts.compatibility import Direction


def stock_validator(schema):
    stock = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return stock(schema, format_checker=stock.FORMAT_CHECKER)


def assert_confirmed(result, old, new):
    """Every finding has an example, which its writer allows and its reader refuses."""
    for finding in result.findings:
        assert finding.proven and finding.example is not None, finding
        writer, reader = (old, new) if finding.direction is Direction.BACKWARD else (new, old)
        record = json.loads(finding.example)
        assert stock_validator(writer).is_valid(record), finding
        assert not stock_validator(reader).is_valid(record), finding
