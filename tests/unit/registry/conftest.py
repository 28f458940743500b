import os

import pytest

from sidecar.sdk import _schemas
from tests.support.contracts import Project
from tests.support.registry import FakeRegistry


@pytest.fixture(autouse=True)
def as_a_new_process(monkeypatch):
    for name in [name for name in os.environ if name.startswith("FLOW_REGISTRY_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(_schemas, "_real", None)


@pytest.fixture
def registry(monkeypatch, as_a_new_process):
    with FakeRegistry() as fake:
        monkeypatch.setenv("FLOW_REGISTRY_URL", fake.url)
        yield fake


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
