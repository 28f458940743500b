"""What each HTTP path answers."""

import json
from http import HTTPStatus

from sidecar.observability import metrics, status
from sidecar.observability.probes import Probes
from sidecar.observability.server import MakePage, Page
from sidecar.runtime.supervisor import Runtime


def pages(runtime: Runtime, counted: metrics.Metrics, probes: Probes) -> dict[str, MakePage]:
    def hung() -> list[str]:
        return [
            f"the batch at offsets {span.first} to {span.last} of inlet "
            f"{partition.inlet}, partition {partition.number}, is past "
            "FLOW_BATCH_TIMEOUT: restart the streamlet"
            for partition, span in runtime.snapshot().hung
        ]

    async def readiness() -> Page:
        reasons = probes.not_ready()
        await probes.written()
        return _verdict(reasons)

    def status_page() -> Page:
        text = json.dumps(status.describe(runtime), indent=2) + "\n"
        return Page(HTTPStatus.OK, text.encode(), "application/json")

    return {
        "/metrics": lambda: Page(HTTPStatus.OK, counted.render(), metrics.CONTENT_TYPE),
        # That the event loop runs this at all is the whole check.
        "/healthz": lambda: _verdict([]),
        "/readyz": readiness,
        "/streamletz": lambda: _verdict(hung()),
        "/status": status_page,
    }


def _verdict(problems: list[str]) -> Page:
    code = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
    return Page(code, "\n".join([*(problems or ["ok"]), ""]).encode(errors="replace"))
