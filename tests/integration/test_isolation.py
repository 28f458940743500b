"""Nothing on the side stops delivery: not the log, an HTTP client, a volume or an observer."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sidecar.observability.pod_events import PodEvents
from tests.support.certificates import Identity
from tests.support.launch import redirected, sidecar_after
from tests.support.pipeline import Sidecar
from tests.support.processes import SIDECAR, free_port
from tests.support.scripted import choke_on_poison
from tests.support.wait import wait_until

DROPPED = "flow_log_lines_dropped_total"
PROBES = ("/healthz", "/readyz", "/streamletz")
# What the generated manifests give a probe.
PROBE_TIMEOUT = 5
NO_KAFKA = {
    "FLOW_PIPELINE": "shop",
    "FLOW_STREAMLET": "router",
    "FLOW_BOOTSTRAP_SERVERS": "127.0.0.1:1",
    "FLOW_PROCESS_ADDRESS": "127.0.0.1:1",
    "FLOW_INLET_IN_TOPIC": "events",
}

# On SIGUSR1 the event loop's own thread writes 3,000 lines, or 6 MB, as libraries would.
NOISY = sidecar_after("""
    import logging, warnings

    def make_noise(*_):
        for number in range(1000):
            text = f"noise {number} {'.' * 2000}"
            logging.getLogger("library").warning(text)
            warnings.warn(text)
            print('{"event": "%s"}' % text, file=sys.stderr)

    signal.signal(signal.SIGUSR1, make_noise)
""")


def start(stage, command, **env):
    env = {**stage.env, "FLOW_PROCESS_ADDRESS": f"127.0.0.1:{stage.port}", **env}
    return Sidecar(stage.processes, env, stage.folder / "state", command)


def deliver(stage, sidecar):
    stage.send(["delivered"], partition=0)
    stage.wait_until_committed()
    assert [sidecar.get(path, PROBE_TIMEOUT)[0] for path in PROBES] == [200] * 3


@pytest.fixture
def pipe(tmp_path):
    """A named pipe, open at both ends."""
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "pipe", "r+b", buffering=0) as opened:
        os.set_blocking(opened.fileno(), False)
        yield opened


def fill(pipe):
    while pipe.write(b"\n" * 512) or pipe.write(b"\n"):
        pass


def test_an_unread_log_drops_lines_and_says_how_many_once_it_is_read(new_stage, scripted, pipe):
    stage = new_stage()
    scripted(stage.port)
    sidecar = start(stage, redirected(f"2>{pipe.name}", NOISY))
    sidecar.wait_until_ready()
    assert sidecar.metric(DROPPED) == 0
    sidecar.child.signal(signal.SIGUSR1)
    deliver(stage, sidecar)
    dropped = sidecar.metric(DROPPED)
    assert dropped > 1500

    log = bytearray()

    def has_report():
        log.extend(pipe.read() or b"")
        return b"were dropped" in log and log.endswith(b"\n")

    wait_until(has_report, "the line about the gap", interval=0.005)
    lines = [json.loads(line) for line in log.splitlines()]
    assert [line["lines"] for line in lines if "lines" in line] == [dropped]
    assert sum("noise" in line["event"] for line in lines) + dropped == 3000


@pytest.mark.parametrize("fault", ["unread pipe", "closed pipe", "full disk", "no descriptors"])
def test_with_no_log_it_delivers_drains_and_leaves(new_stage, scripted, pipe, fault):
    stage = new_stage()
    scripted(stage.port)
    fill(pipe)
    target = {"full disk": "/dev/full", "no descriptors": "&-"}.get(fault, pipe.name)
    command = redirected(f">{target} 2>{target}", NOISY)
    sidecar = start(stage, command, OTEL_TRACES_EXPORTER="console", OTEL_BSP_SCHEDULE_DELAY=10)
    sidecar.wait_until_ready()
    if fault == "closed pipe":
        pipe.close()
    sidecar.child.signal(signal.SIGUSR1)
    deliver(stage, sidecar)
    wait_until(lambda: sidecar.metric(DROPPED) > 1500, "the lines to be counted")

    assert sidecar.child.stop() == 0
    assert not list(sidecar.state_dir.iterdir())
    group = stage.kafka.admin.describe_consumer_groups([stage.group()])[stage.group()]
    assert not group.result().members


def test_a_line_that_a_full_disk_cut_short_does_not_spoil_the_next(processes, tmp_path):
    room_on_signal = """
        import logging, resource

        def make_room(*_):
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
            logging.warning("room again")

        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 1 << 20))
        signal.signal(signal.SIGUSR1, make_room)
    """
    sidecar = Sidecar(processes, NO_KAFKA, tmp_path, sidecar_after(room_on_signal))
    wait_until(lambda: sidecar.metric(DROPPED), "a line to be lost")
    sidecar.child.signal(signal.SIGUSR1)
    sidecar.child.wait_for_output("log lines were dropped")
    assert sidecar.child.stop() == 0
    cut, *whole = sidecar.child.output.splitlines()
    events = [json.loads(line)["event"] for line in whole]
    assert (len(cut), events[-1]) == (20, "stopped") and "room again" in events


CRASHING = sidecar_after("""
    from sidecar.runtime.supervisor import Runtime
    Runtime.run = lambda *_: 1 / 0
""")


def test_exit_codes_do_not_depend_on_the_log(processes, pipe, tmp_path):
    fill(pipe)
    env = NO_KAFKA | {"FLOW_METRICS_HOST": "127.0.0.1", "FLOW_STATE_DIR": tmp_path}
    crashes, rejections = [], []
    for log in ("", "2>/dev/full", f"2>{pipe.name}"):
        port = {"FLOW_METRICS_PORT": free_port()}
        crashes.append(processes.start(redirected(log, CRASHING), env=env | port))
        rejections.append(processes.start(redirected(log), env=env | {"FLOW_PIPELINE": None}))
    assert [child.wait() for child in crashes + rejections] == [70] * 3 + [2] * 3
    assert "ZeroDivisionError" in json.loads(crashes[0].output.splitlines()[-1])["exception"]


@pytest.mark.parametrize("descriptors", [1024, 40])
def test_probes_and_records_get_past_busy_and_idle_clients(new_stage, scripted, descriptors):
    stage = new_stage({"in": 8})
    limited = ["/bin/sh", "-c", f'ulimit -n {descriptors}; exec "$@"', "sh", *SIDECAR]
    sidecar = start(stage, limited, FLOW_BATCH_MAX_RECORDS=8)
    sidecar.wait_until_not_ready("waiting for the streamlet")
    address, done = ("127.0.0.1", int(sidecar.url.rpartition(":")[2])), threading.Event()

    def scrape():
        answers = set()
        while not done.is_set():
            with socket.create_connection(address, 30) as client, client.makefile("rb") as answer:
                client.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
                answers.add(answer.read()[:12])
        return answers

    with ThreadPoolExecutor(40) as threads, contextlib.ExitStack() as cleanup:
        cleanup.callback(done.set)
        for request in [b""] * 30 + [b"GET /metrics HTTP/1.1\r\n", b"GET /status\r\n\r\n"] * 5:
            cleanup.enter_context(socket.create_connection(address, 30)).sendall(request)
        scrapers = [threads.submit(scrape) for _ in range(40)]
        # Only now does it need descriptors for gRPC and Kafka.
        scripted(stage.port)
        stage.send(["x"] * 2000)
        stage.wait_until_committed()
        assert sidecar.metric("flow_records_out_total") == 2000
        assert [sidecar.get(path, PROBE_TIMEOUT)[0] for path in PROBES * 2] == [200] * 6
    # One may be evicted, if this machine is too busy for it to send its request in time.
    answers = [each.result() for each in scrapers if not each.exception()]
    assert answers.count({b"HTTP/1.0 200"}) > 20
    assert "Too many open files" not in sidecar.child.output


def test_a_long_request_line_that_is_wrong_at_its_end_holds_up_nothing(processes, tmp_path):
    sidecar = Sidecar(processes, NO_KAFKA, tmp_path)
    assert sidecar.get("/healthz")[0] == 200
    address = "127.0.0.1", int(sidecar.url.rpartition(":")[2])
    for filler in (b"a", b" ", b"?", b"a "):
        with socket.create_connection(address, PROBE_TIMEOUT) as client:
            client.sendall(b"GET /" + filler * (60_000 // len(filler)) + b" HTTP/2.0\r\n\r\n")
            assert client.recv(12) == b"HTTP/1.0 400"


def test_probes_get_past_clients_that_do_not_read_a_large_page(processes, tmp_path):
    few_descriptors_and_a_large_page = """
        import resource
        from sidecar.observability.metrics import Metrics
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        Metrics.render = lambda _: b"#" * 8_000_000
    """
    command = sidecar_after(few_descriptors_and_a_large_page)
    sidecar = Sidecar(processes, NO_KAFKA, tmp_path, command)
    assert len(sidecar.get("/metrics")[1]) == 8_000_000
    address = "127.0.0.1", int(sidecar.url.rpartition(":")[2])
    with contextlib.ExitStack() as clients:
        for _ in range(30):
            client = clients.enter_context(socket.create_connection(address, 30))
            client.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        assert sidecar.get("/healthz", PROBE_TIMEOUT)[0] == 200


@pytest.mark.parametrize(
    "touch", ["time.sleep(600)", "open('/dev/null/x')"], ids=["hangs", "fails"]
)
def test_a_bad_volume_observer_and_api_server_cost_a_line_each(
    new_stage, scripted, api_server, touch
):
    broken = f"""
        import pathlib
        from sidecar.observability.metrics import Metrics
        pathlib.Path.touch = lambda _: {touch}
        Metrics.observe = lambda *_: 1 / 0
    """
    stage = new_stage({"in": 2})
    scripted(stage.port, choke_on_poison)
    stage.send(["poison"], partition=1)
    pod = {"FLOW_POD_NAME": "pod", "FLOW_POD_NAMESPACE": "shop", "FLOW_STALL_WARNING_AFTER": "1s"}
    sidecar = start(stage, sidecar_after(broken), FLOW_SERVICE_ACCOUNT_DIR=stage.folder, **pod)
    sidecar.child.wait_for_output("partition stalled")
    with api_server.accept()[0]:
        stage.send(["delivered"], partition=0)
        stage.wait_until_committed({0: 1})
        assert [sidecar.get(path, PROBE_TIMEOUT)[0] for path in PROBES] == [200] * 3
        sidecar.child.wait_for_output("cannot write probe files")
        assert sidecar.child.stop() == 0
    assert sidecar.events()[-1]["event"] == "stopped"
    assert len(sidecar.events("cannot write probe files in FLOW_STATE_DIR")) == 1
    assert (
        "ZeroDivisionError"
        in sidecar.events("an observer failed; delivery goes on")[0]["exception"]
    )


@pytest.fixture
def api_server(tmp_path, monkeypatch):
    """It accepts, and says nothing."""
    (tmp_path / "ca.crt").write_text(Identity("authority").pem)
    (tmp_path / "token").write_text("token")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.getsockname()[1]))
        yield server


def test_pod_events_that_cannot_be_posted_do_not_pile_up(monkeypatch):
    posted = []

    async def post(_, note):
        posted.append(note)

    async def stall_often():
        events = PodEvents("pod", "shop", "router")
        for _ in range(10_000):
            events.enqueue("x" * 10_000)
        posting = asyncio.create_task(events.run())
        await asyncio.sleep(0)
        posting.cancel()

    monkeypatch.setattr(PodEvents, "partition_stalled", post)
    asyncio.run(stall_often())
    assert 0 < sum(map(len, posted)) < 1 << 20
