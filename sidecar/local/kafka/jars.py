"""Finding Java, and fetching Kafka's jars once into the user's cache folder."""

import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from sidecar.local.tether import TetheredProcess, scratch_folder
from sidecar.ops.errors import CommandError

KAFKA_VERSION = "4.4.0"
_JAVA_NEEDED = 17
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_POM = """\
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId>
  <artifactId>kafka</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>{version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""
_PROGRESS_EVERY = 3.0

Progress = Callable[[str], None]


class KafkaUnavailable(CommandError):
    """This machine lacks Java, Maven or the jars."""


def to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def cache_folder() -> Path:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)
    return Path(base, "streamlet-sidecar").absolute()


def java() -> str:
    """The path of a `java` that can run Kafka: the one in JAVA_HOME, or else on PATH."""
    home = os.environ.get("JAVA_HOME")
    candidates = [home and shutil.which("java", path=Path(home, "bin")), shutil.which("java")]
    versions = {path: _major_version(path) for path in candidates if path}
    for path, version in versions.items():
        if version >= _JAVA_NEEDED:
            return path
    if newest := max(versions.values(), default=0):
        raise KafkaUnavailable(f"Kafka needs Java {_JAVA_NEEDED} or later, and this is {newest}")
    raise KafkaUnavailable(f"Java {_JAVA_NEEDED} or later is not installed")


@functools.cache
def _major_version(path: str) -> int:
    """0 for one that does not run, such as the stand-in that macOS ships."""
    try:
        answer = subprocess.run([path, "-version"], capture_output=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    found = re.search(rb'version "(?:1\.)?(\d+)', answer.stderr)
    return int(found[1]) if found else 0


def classpath(progress: Progress = to_stderr, *, version: str = KAFKA_VERSION) -> str:
    """The class path of Kafka's broker and Java client, fetched first if need be."""
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise CommandError(f"'{version}' is not a version of Kafka, such as {KAFKA_VERSION}")
    jars = cache_folder() / f"kafka-{version}"
    if not _complete(jars):
        try:
            _fetch_once(version, jars, progress)
        except OSError as error:
            raise KafkaUnavailable(f"cannot keep Kafka in {jars}: {error.strerror}") from error
    return str(jars / "*")


def _complete(jars: Path) -> bool:
    """Whether every jar is still there. Cache cleaners remove files one by one."""
    try:
        return all((jars / name).exists() for name in (jars / "contents").read_text().split())
    except OSError:
        return False


def _fetch_once(version: str, jars: Path, progress: Progress) -> None:
    maven = shutil.which("mvn")
    if maven is None:
        raise KafkaUnavailable("Maven (mvn), which fetches Kafka, is not installed")
    jars.parent.mkdir(parents=True, exist_ok=True)
    with (jars.parent / f"{jars.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("Waiting for another process that is fetching Kafka.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if _complete(jars):
            return
        progress(f"Fetching Apache Kafka {version} with Maven, once, into {jars}")
        with scratch_folder("fetching-", jars.parent) as work:
            fetched = _run_maven(maven, version, work, progress)
            names = sorted(jar.name for jar in fetched.iterdir())
            (fetched / "contents").write_text("\n".join(names))
            shutil.rmtree(jars, ignore_errors=True)
            # One rename, so an interrupted fetch leaves nothing that looks complete.
            fetched.rename(jars)


def _run_maven(maven: str, version: str, work: Path, progress: Progress) -> Path:
    (work / "pom.xml").write_text(_POM.format(version=version))
    log = work / "maven.log"
    command = [
        maven,
        "--batch-mode",
        _COPY_JARS,
        "-DincludeScope=runtime",
        "-DoutputDirectory=jars",
    ]
    with log.open("wb") as output:
        child = TetheredProcess(command, stdout=output, cwd=work)
    started = time.monotonic()
    try:
        while True:
            try:
                code = child.process.wait(_PROGRESS_EVERY)
                break
            except subprocess.TimeoutExpired:
                files = log.read_bytes().count(b"Downloaded from")
                progress(f"  {files} files downloaded in {time.monotonic() - started:.0f} s")
    finally:
        child.kill()
    if code != 0:
        errors = re.findall(r"\[ERROR\] (.+)", log.read_text(errors="replace"))
        cause = errors[0][:300] if errors else f"it exited with {code}"
        raise KafkaUnavailable(f"Maven could not fetch Kafka {version}: {cause}")
    return work / "jars"
