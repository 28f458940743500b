import asyncio
import time

from structlog.testing import capture_logs

from sidecar.delivery.events import Discarded
from sidecar.kafka.log import KafkaLog
from sidecar.observability.journal import Journal
from sidecar.observability.metrics import Metrics
from sidecar.process import GrpcStreamlet
from sidecar.runtime.events import EmitsNearExpiry
from sidecar.runtime.supervisor import Runtime
from tests.unit.config.helpers import settings

EXPIRING = EmitsNearExpiry("big-carts", "carts", 3, 864_000.0, 604_800.0)


def test_emits_that_expire_or_are_discarded_are_one_warning_each():
    journal = Journal(settings(), print)
    with capture_logs() as lines:
        for event in [EXPIRING, Discarded("other", 1)] * 2:
            journal.observe(event)
    assert [(line["outlet"], line["log_level"]) for line in lines] == [
        ("big-carts", "warning"),
        ("other", "warning"),
    ]
    assert "FLOW_OUTLET_BIG_CARTS_TIMESTAMP=now" in lines[0]["hint"]


def test_emits_near_expiry_are_counted():
    async def scrape():
        given = settings()
        metrics = Metrics(Runtime(given, KafkaLog(given), GrpcStreamlet(given), time.monotonic))
        metrics.observe(EXPIRING)
        metrics.observe(EXPIRING)
        return metrics.render()

    assert b'flow_emits_near_expiry_total{outlet="big-carts"} 6.0' in asyncio.run(scrape())
