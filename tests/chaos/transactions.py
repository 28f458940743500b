"""Faults that are aimed at a transaction. They are written as those in `faults` are."""

import itertools
import threading
import time

from tests.chaos.brokers import PATIENCE, TRANSACTIONS_TOPIC
from tests.chaos.freezing import frozen
from tests.chaos.rig import SESSION_SECONDS
from tests.support.proxy import Api
from tests.support.wait import wait_until


def move_transactions(rig, meanwhile):
    rig.brokers.move_leaders({TRANSACTIONS_TOPIC}, rig.chance)
    meanwhile()


def delay_end_txn(rig, meanwhile):
    """Some reach the broker only after their connection has broken, and a new transaction begun."""
    numbers, has_begun, arrived = itertools.count(), threading.Event(), []

    def see_a_beginning(exchange):
        answer = exchange.forward()
        has_begun.set()
        return answer

    def delay(exchange):
        if next(numbers) % 4 or len(arrived) >= 3:
            return exchange.forward()
        has_begun.clear()
        exchange.hang_up()
        has_begun.wait(5)
        arrived.append(exchange.forward())
        return None

    rig.proxy.intercept(Api.ADD_PARTITIONS_TO_TXN, see_a_beginning)
    rig.proxy.intercept(Api.END_TXN, delay)
    meanwhile()
    wait_until(lambda: len(arrived) >= 3, "late requests to end a transaction", PATIENCE)
    for api in (Api.ADD_PARTITIONS_TO_TXN, Api.END_TXN):
        rig.proxy.intercept(api, None)


def freeze_in_transaction(rig):
    """Past its session, with its emits written, and its offsets sent or about to be."""
    sidecar = rig.chance.choice(rig.pods).sidecar
    api = rig.chance.choice([Api.ADD_OFFSETS_TO_TXN, Api.TXN_OFFSET_COMMIT])
    transactional_id = sidecar.events("writing in transactions")[0]["transactional_id"].encode()
    is_there, is_frozen = threading.Event(), threading.Event()

    def hold_the_answer(exchange):
        answer = exchange.forward()
        if transactional_id in exchange.request:
            is_there.set()
            is_frozen.wait(PATIENCE)
        return answer

    def effects():
        aborted = sidecar.metric("flow_transactions_total", outcome="aborted")
        return aborted + sidecar.metric("flow_rebalances_total")

    def took_effect():
        rig.proxy.intercept(api, hold_the_answer)
        assert is_there.wait(PATIENCE), "the pod committed nothing"
        with frozen(sidecar.child.pid):
            rig.proxy.intercept(api, None)
            is_frozen.set()
            time.sleep(SESSION_SECONDS + 1.5)
        rig.wait_until_flowing()
        is_there.clear()
        is_frozen.clear()
        return effects() > before

    before = effects()
    wait_until(took_effect, "the frozen sidecar to lose its transaction or its session", PATIENCE)
