"""Forks publishers for `test_store_processes`, from a process that has no other threads."""

import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

from sidecar.contracts import ContractError, Store, load_contract

CHANGES = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}


def fork(work, *arguments):
    """The child exits with what `work` returns, or with 3 if it is refused."""
    pid = os.fork()
    if pid == 0:
        try:
            os._exit(work(*arguments))
        except ContractError:
            os._exit(3)
        finally:
            os._exit(99)
    return pid


def outcome(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def die_at(step, store, contract):
    steps = itertools.count()

    def hook(event, arguments):
        is_reading = event == "open" and not arguments[2] & os.O_CREAT
        if event in CHANGES and not is_reading and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    store.publish(contract)
    store.deprecate(str(contract), reason="old")
    return 0


def crash(start, path):
    """Leaves the store crashed/N as a kill before the Nth change to the disk left it."""
    contract = load_contract(path)
    # Loads the schema checker once, and not in each child.
    Store(start).publish(contract, dry_run=True)
    step, code = 0, -signal.SIGKILL
    while code == -signal.SIGKILL:
        store = Store(f"crashed/{step}")
        if Path(start).exists():
            shutil.copytree(start, store.folder)
        code = outcome(fork(die_at, step, store, contract))
        step += 1
    return code


def race(*paths):
    def publish(contract):
        os.close(release)
        os.read(start, 1)
        return 0 if Store("contracts").publish(contract).created else 1

    start, release = os.pipe()
    children = [fork(publish, contract) for contract in list(map(load_contract, paths))]
    os.close(release)
    return list(map(outcome, children))


if __name__ == "__main__":
    print(json.dumps({"crash": crash, "race": race}[sys.argv[1]](*sys.argv[2:])))
