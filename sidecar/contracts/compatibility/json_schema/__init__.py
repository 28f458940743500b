"""Comparing JSON Schemas.

A reader reads all of a writer's data if no value fits the writer's schema and fails the reader's.
Both become formulas (`translate`), and the solver either proves that there is no such value or
finds one. That value is shown to the real validator, the rules it breaks become findings (`blame`,
`wording`), and those rules are excused so that the next search finds the next problem.
"""

import json
from collections.abc import Iterator
from typing import Any

from sidecar.contracts.compatibility.json_schema.blame import Fault, blame, excuse_name
from sidecar.contracts.compatibility.json_schema.budget import Budget, TooHard
from sidecar.contracts.compatibility.json_schema.formulas import (
    FALSE,
    Formula,
    all_of,
    any_of,
    negate,
)
from sidecar.contracts.compatibility.json_schema.regex import matches, may_take_for_ever
from sidecar.contracts.compatibility.json_schema.shape import same_shape
from sidecar.contracts.compatibility.json_schema.solver import Solver
from sidecar.contracts.compatibility.json_schema.translate import RuleId, Translator
from sidecar.contracts.compatibility.json_schema.values import Found, Sketch, Unknown, holds, plain
from sidecar.contracts.compatibility.json_schema.wording import Wording
from sidecar.contracts.compatibility.model import MAX_FINDINGS, Comparison, Direction, Finding
from sidecar.contracts.compatibility.wording import path_step
from sidecar.contracts.schemas import Schema
from sidecar.contracts.schemas.json_validator import FORMATS, json_validator
from sidecar.contracts.schemas.keywords import Node

STEPS_PER_DIRECTION = 3_000_000


def compare(old: Schema, new: Schema, strict: bool) -> Comparison:
    if same_shape(old.document, new.document):
        return Comparison((), shape_changed=False)
    backward = _Inclusion(Direction.BACKWARD, old.document, new.document).findings(strict)
    forward = _Inclusion(Direction.FORWARD, new.document, old.document).findings(strict)
    return Comparison((*backward, *forward), shape_changed=True)


class _Inclusion:
    def __init__(self, direction: Direction, writer: Node, reader: Node) -> None:
        self._direction = direction
        self._roots = (writer, reader)
        self._budget = Budget(STEPS_PER_DIRECTION)
        self._writer = Translator(writer, self._budget)
        self._reader = Translator(reader, self._budget)
        self._excuses: dict[RuleId, Formula] = {}

    def findings(self, strict: bool) -> list[Finding]:
        found: dict[tuple[str, str], Finding] = {}
        try:
            for finding in self._search(strict):
                found.setdefault((finding.path, finding.reason), finding)
                if len(found) == MAX_FINDINGS:
                    break
        except (TooHard, RecursionError) as error:
            is_deep = isinstance(error, RecursionError)
            reason = "the schemas are nested too deeply" if is_deep else str(error)
            found["$", reason] = self._unproven(Unknown(reason))
        return [one for one in found.values() if one.proven] or list(found.values())

    def _search(self, strict: bool) -> Iterator[Finding]:
        solver, root = Solver(self._budget), self._reader.root
        written = self._writer.formula(self._writer.root, declared_only=not strict)
        unreadable = all_of(written, negate(self._reader.formula(root)))
        lenient = self._reader
        while outcome := solver.solve(goal := all_of(written, negate(lenient.formula(root)))):
            if isinstance(outcome, Found) and not holds(unreadable, outcome.value, self._budget):
                # Under `not` and `oneOf`, an excuse makes the reader stricter instead.
                outcome = solver.solve(all_of(goal, unreadable))
            if not isinstance(outcome, Found):
                yield self._unproven(outcome or Unknown("no record could be built to settle it"))
                return
            before = dict(self._excuses)
            yield from self._explain(lenient, outcome.value, first=not before)
            if self._excuses == before:
                return
            lenient = Translator(root, self._budget, dict(self._excuses))

    def _explain(self, lenient: Translator, record: Any, first: bool) -> Iterator[Finding]:
        example, sure = self._confirm(record)
        wording = Wording(self._direction, self._writer, lenient.root, record)
        faults = [one for one in blame(lenient, lenient.root, record) if self._is_real(one)]
        if first and not faults:
            writer, reader = self._direction.writer, self._direction.reader
            reason = f"the {writer} schema allows a record that the {reader} one does not"
            yield Finding(self._direction, "$", reason, example, proven=sure)
        for fault in faults:
            path, reason = wording.path(fault), wording.reason(fault)
            if _unseen_by_validators(fault):
                yield Finding(self._direction, path, reason)
            elif sure:
                yield Finding(self._direction, path, reason, example)
            else:
                reason = f"not proven, because the validator does not confirm it: {reason}"
                yield Finding(self._direction, path, reason, proven=False)
            if fault.keyword == "additionalProperties" and not path.endswith(".*"):
                fault = excuse_name(fault)
            known = self._excuses.get(fault.excused, FALSE)
            self._excuses[fault.excused] = any_of(known, fault.excuse)

    def _is_real(self, fault: Fault) -> bool:
        """An excuse can make two branches overlap, or a `not` fail, where the schema does not."""
        return fault.keyword not in ("only one", "not") or not all(
            holds(rule.formula, fault.value, self._budget)
            for rule in self._reader.rules(fault.node)
            if rule.keyword == fault.keyword
        )

    def _confirm(self, record: Any) -> tuple[str | None, bool]:
        """The record as JSON if the real validator confirms it, and whether it is beyond doubt."""

        def refuse_slow_pattern(pattern: str, text: Any) -> None:
            if may_take_for_ever(pattern, text) and not matches(pattern, text, self._budget):
                raise TooHard

        checking = Budget(STEPS_PER_DIRECTION // 100)
        guards = {"$ref": lambda *_: checking.spend(), "pattern": refuse_slow_pattern}
        writer, reader = (json_validator(root, guards) for root in self._roots)
        example = plain(record)
        try:
            if writer.is_valid(example) and not reader.is_valid(example):
                return json.dumps(example), True
        except TooHard:
            return None, True
        # A validator sees neither labels nor sketched sizes, so its doubt counts only without them.
        return None, _has_sketch(record) or any(map(_has_label, self._roots))

    def _unproven(self, unknown: Unknown) -> Finding:
        steps = ({"[]": "[]", "*": ".*"}.get(step) or path_step(step) for step in unknown.path)
        reason = f"not proven, because {unknown.reason}"
        return Finding(self._direction, "$" + "".join(steps), reason, proven=False)


def _is_label(keyword: str, value: Any) -> bool:
    unchecked = keyword == "format" and isinstance(value, str) and value not in FORMATS.checkers
    return unchecked or keyword in ("contentEncoding", "contentMediaType")


def _unseen_by_validators(fault: Fault) -> bool:
    too_large = isinstance(fault.value, Sketch) and fault.value.size is not None
    return too_large or _is_label(fault.keyword, fault.node.get(fault.keyword))


def _has_label(value: Any) -> bool:
    if isinstance(value, dict):
        return any(_is_label(key, item) or _has_label(item) for key, item in value.items())
    return isinstance(value, list) and any(map(_has_label, value))


def _has_sketch(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_sketch, value.values()))
    return any(map(_has_sketch, value)) if isinstance(value, list) else isinstance(value, Sketch)
