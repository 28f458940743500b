"""The kernel may give a process's signal to any of its threads."""

import subprocess
import sys

SERVED = """
import signal, sys, threading, time, traceback
from sidecar.sdk import JsonInlet, Streamlet, serve

def is_waiting():
    frame = sys._current_frames()[threading.main_thread().ident]
    return "Server.wait" in [each.f_code.co_qualname for each, _ in traceback.walk_stack(frame)]

def take_sigterm():
    while not is_waiting():
        time.sleep(0.01)
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

class Idle(Streamlet):
    name = "idle"
    source = JsonInlet("in", schema_name="any.v1")

    def __init__(self):
        super().__init__()
        threading.Thread(target=take_sigterm, daemon=True).start()

    def process_record(self, record):
        pass

serve(Idle(), port=0)
"""


def test_a_sigterm_that_another_thread_takes_stops_the_streamlet():
    ended = subprocess.run([sys.executable, "-c", SERVED], capture_output=True, timeout=30)
    assert ended.returncode == 0, ended.stderr
