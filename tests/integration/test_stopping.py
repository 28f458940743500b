"""SIGTERM ends the process in time, and commits nothing unfinished, in every state.

Each state is a generator: it sets a sidecar going, yields, and then waits until it is stuck.
That lets the sidecars start together, and stop together.
"""

import contextlib
import signal
import time
from pathlib import Path

import pytest

from tests.support.launch import sidecar_after
from tests.support.pipeline import Sidecar
from tests.support.proxy import Api, Proxy
from tests.support.wait import wait_until

SHUTDOWN_TIMEOUT = 2.0
# For a busy machine to run the process and this test. Every wait in these states is longer.
SCHEDULING = 2.0


class Case:
    def __init__(self, stage, proxy, scripted, gate):
        self.stage, self.proxy, self.scripted, self.gate = stage, proxy, scripted, gate
        self.settings = {
            "FLOW_BOOTSTRAP_SERVERS": proxy.bootstrap_servers,
            "FLOW_SHUTDOWN_TIMEOUT": f"{SHUTDOWN_TIMEOUT}s",
        }

    def start(self, script=None):
        self.streamlet = self.scripted(self.stage.port, script)
        self.start_alone()

    def start_alone(self):
        self.sidecar = self.stage.start_sidecar(**self.settings)

    def get_stuck_at(self, api):
        held = []
        self.proxy.intercept(api, lambda exchange: held.append(api) or (self.gate.wait() and None))
        return lambda: wait_until(lambda: held, f"a request of {api.name}")


def starting(case):
    yield
    case.start()
    status = Path(f"/proc/{case.sidecar.child.pid}/status")
    if not status.exists():
        pytest.skip("needs /proc, to see the signal's handler come")

    def catches_sigterm():
        caught = status.read_text().partition("SigCgt:")[2].split()[0]
        return int(caught, 16) >> signal.SIGTERM - 1 & 1

    wait_until(catches_sigterm, "Python to start", interval=0.005)


def no_streamlet(case):
    case.start_alone()
    yield
    case.sidecar.wait_until_not_ready("waiting for the streamlet")


def kafka_away(case):
    case.start()
    yield
    case.sidecar.wait_until_ready()
    case.proxy.go_away()
    case.sidecar.wait_until_not_ready("closed the connection")


def kafka_frozen(case):
    case.start()
    yield
    case.sidecar.wait_until_ready()
    case.proxy.freeze()


def joining(case):
    wait = case.get_stuck_at(Api.JOIN_GROUP)
    case.start()
    yield
    wait()


def writing(case):
    wait = case.get_stuck_at(Api.PRODUCE)
    case.stage.send(["unconfirmed"])
    case.start()
    yield
    wait()


def committing(case):
    case.start()
    yield
    case.sidecar.wait_until_ready()
    wait = case.get_stuck_at(Api.OFFSET_COMMIT)
    case.stage.send(["uncommitted"])
    wait()


def hung_streamlet(case):
    case.stage.send(["unanswered"])
    case.start(lambda streamlet, batch: case.gate.wait() and None)
    yield
    wait_until(lambda: case.streamlet.batches, "the batch")


def stuck_loop(case):
    stage = case.stage
    env = {**stage.env, **case.settings, "FLOW_PROCESS_ADDRESS": f"127.0.0.1:{stage.port}"}
    hang = "signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b'stuck') and time.sleep(600))"
    case.sidecar = Sidecar(stage.processes, env, stage.folder / "state", sidecar_after(hang))
    yield
    case.sidecar.child.wait_for_output("not ready")
    case.sidecar.child.signal(signal.SIGUSR1)
    case.sidecar.child.wait_for_output("stuck")


STATES = [
    [no_streamlet, hung_streamlet, stuck_loop, starting],
    [kafka_away, joining, writing, committing, kafka_frozen],
]


@pytest.mark.parametrize("states", STATES, ids=["around the process", "around Kafka"])
def test_sigterm_ends_the_process_in_time(new_stage, kafka, scripted, gate, states):
    with contextlib.ExitStack() as cleanup:
        cases, steps = {}, []
        for state in states:
            proxy = cleanup.enter_context(Proxy(kafka.bootstrap_servers))
            cases[state.__name__] = case = Case(new_stage(), proxy, scripted, gate)
            steps.append(cleanup.enter_context(contextlib.closing(state(case))))
        for step in steps * 2:
            next(step, None)

        deadline = time.monotonic() + SHUTDOWN_TIMEOUT + SCHEDULING
        children = {name: case.sidecar.child for name, case in cases.items()}
        for child in children.values():
            child.signal(signal.SIGTERM)
        wait_until(
            lambda: not any(child.running for child in children.values()),
            lambda: f"the end of {[name for name, child in children.items() if child.running]}",
            deadline - time.monotonic(),
        )
        assert {name: child.returncode for name, child in children.items()} == dict.fromkeys(
            cases, 0
        )
        for name, case in cases.items():
            assert not any(case.stage.committed().values()), name
            assert "Traceback" not in case.sidecar.child.output, name
