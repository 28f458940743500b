"""Each planted mistake fails the check that looks for it, under the rule that it breaks."""

import asyncio
import sys

import pytest

from sidecar.conformance import suite
from sidecar.conformance.rules import Rule
from sidecar.conformance.target import settings_to_reach
from tests.support.processes import free_port

MISTAKES = [
    ("wrong-fingerprint", "discovery", Rule.SPEC, "is not that of the schema name 'things.v1'"),
    ("later-version", "discovery", Rule.SPEC, "protocol version 2.0 is not supported"),
    ("--ankka --state", "discovery", Rule.STATE_OFFER, "does not serve flow.packed.v1"),
    ("probe-fails", "discovery", Rule.PROBE, "asking for flow.packed.v1 failed"),
    ("changing-spec", "start", Rule.SPEC, "copier-2"),
    ("no-probe", "all", Rule.RUN, "neither protocol"),
    ("no-ready", "start", Rule.READY, "did not answer Start with Ready in 5s (--timeout)"),
    ("ready-twice", "start", Rule.MESSAGES, "it sent Ready twice"),
    ("emit-after-ack", "batch", Rule.IN_FLIGHT, "which is not in flight any more"),
    ("emit-after-ack --ankka", "batch", Rule.IN_FLIGHT, "which is not in flight any more"),
    ("never-answers", "batch", Rule.ANSWER, "batch 1 had no final answer after 5s"),
    ("columns-do-not-add-up", "batch", Rule.COLUMNS, "emits to outlet 'out' are malformed"),
    ("sources-count-from-one", "batch", Rule.COLUMNS, "emits to outlet 'out' are malformed"),
    ("emits-without-end", "batch", Rule.EMITS_LIMIT, "its emits for one record take more"),
    ("undeclared-outlet", "batch", Rule.DECLARED, "the outlet 'output'"),
    ("empty-message", "batch", Rule.MESSAGES, "an empty message"),
    ("answers-unasked", "batch", Rule.ANSWERS, "no Batches had come"),
    ("exits-on-stop", "batch", Rule.KEEP_SERVING, "no streamlet answered"),
    ("one-partition", "overlapping-batches", Rule.ANSWER, "batch 2 had no final answer"),
    ("garbles-overlaps", "overlapping-batches", Rule.ONE_SENDER, "an empty message"),
    ("mixes-batches --ankka", "overlapping-batches", Rule.OWN_EMITS, "a record of batch 4"),
    ("null-becomes-empty", "empty-and-null", Rule.NULLS, "turned a null key into an empty one"),
    ("null-becomes-empty --ankka", "empty-and-null", Rule.NULLS, "a null key into an empty one"),
    ("null-takes-a-byte", "empty-and-null", Rule.NULLS, "garbled them in one batch"),
    ("raises-to-fail", "empty-and-null", Rule.KEEP_OPEN, "given a null value, the streamlet ended"),
    ("fails-nulls-among-others", "empty-and-null", Rule.NULLS, "but failed them in one batch"),
    ("low-receive-limit", "large-batch", Rule.LIMITS, "ended the conversation"),
    ("one-large-answer", "large-answer", Rule.LIMITS, "max_message_bytes is 16,384"),
    ("fail-names-an-index", "failed-batch", Rule.FAIL_OFFSET, "the offset 0, which is not"),
    ("acknowledges-the-failed", "failed-batch", Rule.NO_LOSS, "acknowledged it among others"),
    ("ack-first-past-the-end", "failed-batch", Rule.ACK_FIRST, "11, in a batch of 4 records"),
    ("needs-bound-outlets", "unbound-outlets", Rule.UNBOUND, "its outlets have no topic"),
    ("answers-the-old-conversation", "broken-stream", Rule.IN_FLIGHT, "which was never sent"),
    ("never-closes", "stop", Rule.STOP, "the call had not ended after 5s"),
    ("closes-with-an-error", "stop", Rule.STOP, "UNAVAILABLE: stopped"),
    ("ignores-the-offer", "older-sidecar", Rule.OFFER, "partial-ack was not offered"),
    ("refuses-unknown-feature", "newer-sidecar", Rule.OFFER, "unknown feature"),
    ("reads-first-of-batches", "batches", Rule.ANSWER, "batch 2 had no final answer"),
    ("fails-whole", "partial-ack", Rule.PARTIAL_ACK, "did not name that record"),
    ("ignores-batch-time --slow", "batch-time", Rule.BATCH_TIME, "a batch_time_ms of 50"),
    ("dies-of-drain", "drain", Rule.KEEP_OPEN, "ended the conversation"),
    ("drains-for-good", "drain", Rule.DRAIN, "a batch that came after a Drain"),
    ("ready-lacks-state --state", "start", Rule.STATE_OFFER, "Ready lacks the feature"),
    ("undeclared-state --state", "batch", Rule.DECLARED, "state or timer 'total'"),
    ("changes-no-key --state", "empty-and-null", Rule.CHANGES, "a record that has no key"),
    ("takes-start-without-state --state", "state-not-offered", Rule.STATE_OFFER, "answered Ready"),
    ("remembers-state --state", "state", Rule.ENTRIES, "with no entries, the same records left"),
    ("reads-entries-only --state", "state", Rule.ENTRIES, "[b'3'] one by one, but [b'1'] in one"),
    ("keys-as-text --state", "state", Rule.KEYS, "got [b'2'] after"),
    ("timer-in-seconds --state", "timers", Rule.MILLISECONDS, "looks like a time in seconds"),
    ("fails-timers --state", "timers", Rule.TIMERS, "failed a timer that it had set"),
    ("dies-of-a-table --state", "tables", Rule.KEEP_OPEN, "INTERNAL: no such state"),
    ("no-report-error", "report-error", Rule.REPORT_ERROR, "UNIMPLEMENTED"),
]


@pytest.fixture
def only(monkeypatch):
    """The other checks would only add time."""

    def only(check):
        kept = ("start", "batch", check)
        tables = {
            protocol: {name: each for name, each in table.items() if name in kept}
            for protocol, table in suite._CHECKS.items()
        }
        monkeypatch.setattr(suite, "_CHECKS", tables)

    return only


@pytest.fixture
def results_of(processes):
    async def check(address, timeout):
        settings = settings_to_reach(address, timeout)
        discovery, found = await suite.check_discovery(settings)
        later = (
            [each async for each in suite.check_conversations(settings, found, {})] if found else []
        )
        return [discovery, *later]

    def results_of(arguments, timeout):
        port = free_port()
        command = [sys.executable, "-m", "tests.support.mistaken_streamlet", *arguments.split()]
        processes.start(command, env={"FLOW_PROCESS_PORT": port}).wait_for_output("listening")
        return asyncio.run(check(f"127.0.0.1:{port}", timeout))

    return results_of


@pytest.mark.parametrize(
    ("mistake", "check", "rule", "detail"), MISTAKES, ids=[m[0] for m in MISTAKES]
)
def test_a_planted_mistake_is_caught(results_of, only, mistake, check, rule, detail):
    only(check)
    failed = [each for each in results_of(mistake, timeout=5) if each.outcome == "failed"]
    assert [(each.name, each.rule) for each in failed] == [(check, rule)]
    assert detail in failed[0].detail
    assert failed[0].sent


@pytest.mark.parametrize(
    ("arguments", "skipped"),
    [
        ("--ankka", {"all"}),
        ("--slow", {"large-answer", "state-not-offered", "state", "timers", "tables", "all"}),
        ("--state", {"batch-time", "all"}),
    ],
)
def test_without_a_mistake_the_same_streamlet_passes(results_of, arguments, skipped):
    results = results_of(arguments, timeout=10)
    assert [each for each in results if each.outcome == "failed"] == []
    assert {each.name for each in results if each.outcome == "skipped"} <= skipped


@pytest.mark.parametrize(
    ("oddity", "check", "detail"),
    [
        ("never-reads-state --state", "state", "does it read Batch.entries?"),
        ("empty-becomes-null", "empty-and-null", "made an empty one null"),
        ("fails-other-partitions", "overlapping-batches", "failed partition 1 of inlet in"),
    ],
)
def test_what_breaks_no_rule_gets_a_warning(results_of, only, oddity, check, detail):
    only(check)
    [result] = [x for x in results_of(oddity, 10) if x.is_warning or x.outcome == "failed"]
    assert (result.name, result.is_warning) == (check, True)
    assert detail in result.detail


def test_every_rule_and_every_check_has_a_test_that_breaks_it():
    # The command's tests have these.
    assert set(Rule) - {rule for _, _, rule, _ in MISTAKES} == {Rule.DISCOVERY, Rule.SAMPLES}
    checks = {name for table in suite._CHECKS.values() for name in table}
    assert checks - {check for _, check, _, _ in MISTAKES} == {"emits"}
