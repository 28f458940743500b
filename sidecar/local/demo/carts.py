"""The demo's records, and the comparison of what came out with what went in."""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from sidecar.ops.message import Message
from sidecar.ops.words import counted

_CUSTOMERS = 40
_REVIEW_THRESHOLD = 100


class Shop:
    """Makes carts, and keeps what each output topic should hold once they have been through."""

    def __init__(self) -> None:
        self.expected: dict[str, list[Message]] = {"invoices": [], "review": []}
        self.made = 0
        self._random = random.Random(0)

    def cart(self) -> Message:
        self.made += 1
        key = b"customer-%d" % self._random.randrange(_CUSTOMERS)
        total = self._random.randint(1, 120)
        cart = Message(_json(id=self.made, total=total), key)
        if total > _REVIEW_THRESHOLD:
            self.expected["review"].append(cart)
        else:
            self.expected["invoices"].append(Message(_json(cart=self.made, cents=total * 100), key))
        return cart

    def broken_cart(self) -> Message:
        self.made += 1
        cart = Message(b'{"id":%d,"tot' % self.made, b"customer-7")
        self.expected["review"].append(cart)
        return cart


def differences(
    expected: Mapping[str, Sequence[Message]], found: Mapping[str, Sequence[Message]]
) -> list[str]:
    """Nothing, if each topic holds exactly its records, with each key's in order."""
    problems = []
    for topic, wanted in expected.items():
        should, does = (Counter((m.key, m.value) for m in each) for each in (wanted, found[topic]))
        if missing := (should - does).total():
            problems.append(f"{topic} lacks {counted(missing, 'record')}")
        if extra := (does - should).total():
            problems.append(f"{topic} has {counted(extra, 'record')} too many")
        if should == does and _by_key(wanted) != _by_key(found[topic]):
            problems.append(f"{topic} has a key's records out of order")
    return problems


def _by_key(messages: Sequence[Message]) -> dict[bytes | None, list[bytes | None]]:
    values = defaultdict(list)
    for message in messages:
        values[message.key].append(message.value)
    return values


def _json(**fields: int) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()
