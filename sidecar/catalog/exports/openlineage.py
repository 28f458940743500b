"""Lineage as OpenLineage events: a job for each streamlet, and a dataset for each topic."""

import uuid
from datetime import datetime
from typing import Any
from urllib.parse import quote

from sidecar import __version__
from sidecar.catalog.exports.markdown import described, plain
from sidecar.catalog.model import Catalog, Streamlet, Topic

_PRODUCER = f"pkg:generic/streamlet-sidecar@{__version__}"
_SPEC = "https://openlineage.io/spec"
_FACET_VERSIONS = {
    "DatasetVersionDatasetFacet": "1-0-1",
    "DocumentationDatasetFacet": "1-1-0",
    "DocumentationJobFacet": "1-1-0",
    "JobTypeJobFacet": "2-0-4",
    "OwnershipDatasetFacet": "1-0-1",
    "SchemaDatasetFacet": "1-2-0",
}

Event = dict[str, Any]


def events(catalog: Catalog, *, runs: bool, namespace: str, time: datetime) -> list[Event]:
    """Job events, or else COMPLETE run events. The same time gives the same run ids."""
    return [_event(streamlet, runs, namespace, time) for streamlet in catalog.streamlets]


def _event(streamlet: Streamlet, is_run: bool, namespace: str, time: datetime) -> Event:
    facets = {
        "jobType": _facet(
            "JobTypeJobFacet", processingType="STREAMING", integration="FLOW", jobType="STREAMLET"
        )
    }
    if description := streamlet.descriptor.description:
        facets["documentation"] = _facet("DocumentationJobFacet", description=plain(description))
    event: Event = {
        "eventTime": time.isoformat(),
        "producer": _PRODUCER,
        "schemaURL": f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/{'Run' if is_run else 'Job'}Event",
        "job": {"namespace": namespace, "name": str(streamlet), "facets": facets},
        "inputs": [_dataset(topic) for topic in streamlet.sources],
        "outputs": [_dataset(topic) for topic in streamlet.targets],
    }
    if is_run:
        run = uuid.uuid5(uuid.NAMESPACE_URL, ascii((namespace, str(streamlet), time.isoformat())))
        event |= {"eventType": "COMPLETE", "run": {"runId": str(run)}}
    return event


def _dataset(topic: Topic) -> dict[str, Any]:
    cluster, facets = topic.cluster, {}
    # Where pipelines disagree, the writer's contract says what is really on the topic.
    if contract := (product := topic.products[0]).contract:
        version = str(contract.version)
        facets["schema"] = _facet("SchemaDatasetFacet", fields=described(contract.fields))
        facets["version"] = _facet("DatasetVersionDatasetFacet", datasetVersion=version)
        if owners := [{"name": name} for name in product.owners]:
            facets["ownership"] = _facet("OwnershipDatasetFacet", owners=owners)
        if text := plain(contract.description):
            facets["documentation"] = _facet("DocumentationDatasetFacet", description=text)
    address = cluster.brokers[0] if cluster.brokers else cluster.name
    namespace = f"kafka://{quote(address, safe=':[]', errors='backslashreplace')}"
    return {"namespace": namespace, "name": topic.name, "facets": facets}


def _facet(name: str, **values: object) -> dict[str, Any]:
    schema = f"{_SPEC}/facets/{_FACET_VERSIONS[name]}/{name}.json#/$defs/{name}"
    return {"_producer": _PRODUCER, "_schemaURL": schema, **values}
