"""The examples in docs/sdk.md run."""

import re
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest

from sidecar.sdk.testing import BatchFailed, Harness
from tests.support.recipes import recipe

MANUAL = (Path(__file__).parents[3] / "docs" / "sdk.md").read_text(encoding="utf-8")


def example(opening):
    blocks = re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL)
    [block] = [block for block in blocks if block.startswith(opening)]
    return block


def test_the_enricher():
    class Http:
        async def get(self, path):
            async def json():
                return {"path": path}

            return SimpleNamespace(status=429 if path.endswith("busy") else 200, json=json)

    names = {}
    exec(example("# enricher.py"), names)
    enricher = names["Enricher"]()
    enricher.http = Http()
    with Harness(enricher) as harness, pytest.raises(BatchFailed) as failed:
        harness.run([b'{"customer": "c"}', b'{"customer": "busy"}'])
    assert failed.value.__cause__.after == 10
    assert failed.value.written["out"][0].value == b'{"customer":{"path":"/customers/c"}}'


def test_the_test_of_sessions(monkeypatch):
    monkeypatch.setitem(sys.modules, "sessions", SimpleNamespace(Sessions=recipe("sessions")))
    exec(example("# test_sessions.py"), tests := {})
    tests["test_a_session_ends_after_the_gap"]()


def test_the_router_and_its_tests(tmp_path, monkeypatch):
    router, tests = ModuleType("router"), {}
    monkeypatch.setitem(sys.modules, "router", router)
    monkeypatch.chdir(tmp_path)
    Path("stall.jsonl").write_text(example('{"format"'))
    exec(example("# router.py"), vars(router))
    exec(example("# test_router.py") + example("def test_the_stall"), tests)
    tests["test_a_large_cart_goes_for_review"]()
    tests["test_a_cart_without_a_total_stalls"]()
    with pytest.raises(BatchFailed, match="partition 2 failed at offset 42"):
        tests["test_the_stall"]()
