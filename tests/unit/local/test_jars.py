"""Fetching Kafka, with shell scripts in place of Java and Maven."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sidecar.local.kafka import KafkaUnavailable, cache_folder, classpath, java
from sidecar.ops.errors import CommandError


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(name, script):
        program = tmp_path / "bin" / name
        program.write_text(f"#!/bin/sh\nPATH={path}\n{script}\n")
        program.chmod(0o755)

    path = os.defpath
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    return write


def test_many_callers_fetch_once_and_again_when_a_jar_has_gone(install, tmp_path):
    install("mvn", f"echo run >> '{tmp_path}/runs'; mkdir jars; touch jars/a.jar jars/b.jar")
    with ThreadPoolExecutor() as pool:
        [found] = set(pool.map(classpath, [print] * 4))
    assert (tmp_path / "runs").read_text() == "run\n"

    (Path(found).parent / "b.jar").unlink()
    classpath()
    assert (Path(found).parent / "b.jar").exists()


def test_a_fetch_that_fails_halfway_leaves_nothing_and_names_the_cause(install):
    with pytest.raises(KafkaUnavailable, match=r"Maven .* is not installed"):
        classpath()
    install("mvn", "mkdir jars; touch jars/a.jar; echo '[ERROR] no route'; exit 1")
    with pytest.raises(KafkaUnavailable, match=r"could not fetch Kafka .*: no route"):
        classpath()
    assert [each.suffix for each in cache_folder().iterdir()] == [".lock"]


def test_an_old_java_is_refused(install):
    install("java", """echo 'java version "1.8.0_402"' >&2""")
    with pytest.raises(KafkaUnavailable, match="Java 17 or later, and this is 8"):
        java()


def test_each_version_is_fetched_into_a_folder_of_its_own(install):
    install("mvn", "mkdir jars; cp pom.xml jars")

    assert classpath(version="3.7.2") == str(cache_folder() / "kafka-3.7.2/*")
    assert "<version>3.7.2</version>" in (cache_folder() / "kafka-3.7.2/pom.xml").read_text()
    with pytest.raises(CommandError, match="'latest' is not a version of Kafka"):
        classpath(version="latest")
