"""A real Apicurio Registry on loopback, fetched once with Maven into the user's cache folder."""

import contextlib
import fcntl
import shutil
import subprocess
import tarfile

import httpx2

from sidecar.local.kafka import KafkaUnavailable, java
from sidecar.local.kafka.jars import cache_folder
from sidecar.local.tether import scratch_folder
from tests.support.kafka import skip_or_fail
from tests.support.processes import free_port
from tests.support.wait import wait_until

VERSION = "2.3.1.Final"
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy"
_ARTIFACT = f"io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"


def start_apicurio(processes):
    """The URL of its Confluent API, once that answers. It keeps everything in memory."""
    try:
        program = java()
    except KafkaUnavailable as error:
        skip_or_fail(f"Apicurio needs Java: {error}")
    port = free_port()
    small = ["-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    address = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    child = processes.start([program, *small, *address, "-jar", _runner_jar()], name="apicurio")
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"

    def answers():
        assert child.running, f"Apicurio exited with {child.returncode}"
        with contextlib.suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/subjects", timeout=30, trust_env=False).is_success

    wait_until(answers, "Apicurio to answer", timeout=240, interval=0.5)
    return url


def _runner_jar():
    home = cache_folder() / f"apicurio-{VERSION}"
    jar = home / f"apicurio-registry-app-{VERSION}-runner.jar"
    home.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if jar.exists():
            return jar
        if shutil.which("mvn") is None:
            skip_or_fail("Maven (mvn), which fetches Apicurio, is not installed")
        with scratch_folder("fetching-", home.parent) as work:
            command = ["mvn", "-B", "-q", _COPY, f"-Dartifact={_ARTIFACT}"]
            fetch = subprocess.run(
                [*command, f"-DoutputDirectory={work}"], cwd=work, capture_output=True, text=True
            )
            assert fetch.returncode == 0, f"Maven could not fetch Apicurio: {fetch.stdout}"
            with tarfile.open(next(work.glob("*.tar.gz"))) as archive:
                archive.extractall(work / "unpacked", filter="data")
            shutil.rmtree(home, ignore_errors=True)
            (work / "unpacked").rename(home)
    return jar
