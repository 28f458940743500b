import pytest

from tests.support import catalogs


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """Shared, so not to be changed."""
    return catalogs.shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def depot(tmp_path_factory):
    return catalogs.depot(tmp_path_factory.mktemp("depot"))


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    return catalogs.hostile(tmp_path_factory.mktemp("hostile"))


@pytest.fixture
def company(tmp_path, monkeypatch):
    """Empty, and the working folder."""
    monkeypatch.chdir(tmp_path)
    return catalogs.Company(tmp_path)
