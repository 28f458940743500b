"""The peers that the project does not depend on, built once into the user's cache folder."""

import functools
import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

from sidecar.local.kafka import cache_folder, classpath, java
from sidecar.local.kafka.jars import _COPY_JARS

PROGRAMS = Path(__file__).with_name("programs")


@functools.cache
def python_with(package):
    """An interpreter with exactly the versions in programs/<package>.txt."""
    pins = PROGRAMS / f"{package}.txt"

    def build(home):
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        install = ["-m", "pip", "--disable-pip-version-check", "install", "--quiet", "-r", pins]
        subprocess.run([home / "bin" / "python", *install], check=True)

    return _built_once(pins, build) / "bin" / "python"


@functools.cache
def java_loop():
    return _java_program("Loop", classpath())


@functools.cache
def parallel_consumer():
    return _java_program("Parallel", _jars_of("parallel-consumer"))


@functools.cache
def kafka_streams():
    # Room for a cache that holds a million keys.
    return _java_program("Count", _jars_of("kafka-streams"), heap="2g")


def jar_version(project):
    """Of the first dependency in programs/<project>.xml."""
    pom = (PROGRAMS / f"{project}.xml").read_text()
    return re.search(r"<dependency>.*?<version>(.+?)<", pom, re.DOTALL)[1]


def _jars_of(project):
    pom = PROGRAMS / f"{project}.xml"

    def fetch(home):
        shutil.copy(pom, home / "pom.xml")
        command = ["mvn", "--batch-mode", "--quiet", _COPY_JARS, "-DoutputDirectory=jars"]
        subprocess.run(command, cwd=home, check=True)

    return f"{_built_once(pom, fetch)}/jars/*"


def _java_program(name, jars, heap="512m"):
    source = PROGRAMS / f"{name}.java"

    def build(home):
        javac = Path(java()).resolve().with_name("javac")
        subprocess.run([javac, "-proc:none", "-cp", jars, "-d", home, source], check=True)

    options = [f"-Xmx{heap}", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return [java(), *options, "-cp", f"{_built_once(source, build)}:{jars}", name]


def pinned_version(package):
    pins = dict(line.split("==") for line in (PROGRAMS / f"{package}.txt").read_text().split())
    return pins[package]


def _built_once(source, build):
    digest = hashlib.sha256(source.read_bytes() + sys.version.encode()).hexdigest()[:12]
    home = cache_folder() / "bench" / f"{source.stem}-{digest}"
    if not (home / "finished").exists():
        print(f"Building {source.stem}, once, in {home}", file=sys.stderr, flush=True)
        home.mkdir(parents=True, exist_ok=True)
        build(home)
        (home / "finished").touch()
    return home
