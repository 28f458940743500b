"""The requests that are packed by hand, against kio's writer."""

from datetime import timedelta
from importlib import import_module

import pytest
from kio.serial import entity_writer

from sidecar.kafka.protocol import apis, writers
from sidecar.kafka.protocol.apis import Fields

_FETCHED = Fields(
    partition=3,
    current_leader_epoch=4,
    fetch_offset=2**40,
    log_start_offset=-1,
    partition_max_bytes=5,
)
_COMMITTED = [
    Fields(
        partition_index=n, committed_offset=2**40, committed_leader_epoch=7, committed_metadata=x
    )
    for n, x in enumerate(("é", "", None))
]
REQUESTS = {
    apis.FETCH: Fields(
        replica_id=-1,
        max_wait=timedelta(seconds=0.02),
        min_bytes=1,
        max_bytes=2,
        isolation_level=1,
        session_id=6,
        session_epoch=7,
        topics=[Fields(topic="in", partitions=[_FETCHED, _FETCHED])],
        forgotten_topics_data=[Fields(topic="in", partitions=[8, 9])],
        rack_id="zoné",
    ),
    apis.PRODUCE: Fields(
        transactional_id=None,
        acks=-1,
        timeout=timedelta(seconds=30),
        topic_data=[
            Fields(name="out", partition_data=[Fields(index=n, records=b"x" * n) for n in (1, 5)])
        ],
    ),
    apis.OFFSET_COMMIT: Fields(
        group_id="g",
        generation_id_or_member_epoch=3,
        member_id="m",
        group_instance_id=None,
        retention_time=timedelta(milliseconds=-1),
        topics=[Fields(name="in", partitions=_COMMITTED)],
    ),
}


@pytest.mark.parametrize(
    ("api", "version"),
    [
        pytest.param(api, version, id=f"{api.name}-v{version}")
        for api in REQUESTS
        for version in range(api.oldest, api.newest + 1)
    ],
)
def test_the_bytes_are_those_of_kio(api, version):
    module = import_module(f"kio.schema.{api.name}.v{version}")
    schema = getattr(module, api.name.title().replace("_", "") + "Request")
    expected = []
    entity_writer(schema)(Fields(write=expected.append), REQUESTS[api])
    assert b"".join(writers.BY_NAME[api.name](version, REQUESTS[api])) == b"".join(expected)
