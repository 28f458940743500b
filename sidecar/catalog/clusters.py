"""Deciding which topics are on one cluster, when some give its name and others its brokers."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sidecar.blueprint import Topic
from sidecar.blueprint.model import DEFAULT_CLUSTER


@dataclass(frozen=True, order=True)
class Cluster:
    """`name` is the first broker's address if no blueprint names the cluster."""

    name: str
    brokers: tuple[str, ...] = ()

    @property
    def is_default(self) -> bool:
        return self.name == DEFAULT_CLUSTER

    def __str__(self) -> str:
        return self.name


class Clusters:
    """Two lists of brokers are one cluster if they share a broker.

    A name alone has an address only through `addresses`. One that is written beside an address
    may just lend its credentials to other brokers, so it proves nothing.
    """

    def __init__(self, topics: Iterable[Topic], addresses: Mapping[str, str]) -> None:
        self._addresses = addresses
        lists = {*addresses.values(), *(topic.bootstrap_servers or "" for topic in topics)}
        groups: list[frozenset[str]] = []
        for brokers in filter(None, map(split_brokers, lists)):
            touching = [group for group in groups if group & brokers]
            groups = [group for group in groups if not group & brokers]
            groups.append(brokers.union(*touching))
        self._by_broker: dict[str, Cluster] = {}
        for group in groups:
            names = [name for name, text in addresses.items() if split_brokers(text) & group]
            cluster = Cluster(min(names or group), tuple(sorted(group)))
            self._by_broker |= dict.fromkeys(group, cluster)

    def of(self, topic: Topic) -> Cluster:
        name = topic.cluster or DEFAULT_CLUSTER
        brokers = split_brokers(topic.bootstrap_servers or self._addresses.get(name, ""))
        return self._by_broker[min(brokers)] if brokers else Cluster(name)


def split_brokers(text: str) -> frozenset[str]:
    """Each as `host:port`, in one spelling."""
    # A scheme and anything before an @ are no part of the address, and the latter may be secret.
    hosts = (re.sub(r".*(://|@)|/+$", "", part) for part in re.split(r"[\s,]+", text.lower()))
    return frozenset(
        host if re.search(r":\d+$", host) else f"{host}:9092" for host in hosts if host
    )
