"""Serve a streamlet's liveness probe, as pods from 'flow generate' do."""

from typing import Annotated

import typer

from sidecar.cli._local import until_stopped
from sidecar.manifests.probe_relay import relay

app = typer.Typer()


@app.command("probe-relay")
def probe_relay(
    host: Annotated[str, typer.Argument(help="The address to listen on.")],
    port: Annotated[int, typer.Argument(min=1, max=65535, help="The port to listen on.")],
    sidecar_port: Annotated[int, typer.Argument(min=1, max=65535, help="Its FLOW_METRICS_PORT.")],
) -> None:
    """Pass on the sidecar's /streamletz, and answer 200 while the sidecar itself is away."""
    with until_stopped(), relay(host, port, sidecar_port) as server:
        server.serve_forever()
