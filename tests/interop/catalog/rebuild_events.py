"""Builds each event on stdin again from the classes of OpenLineage's client, and prints it.

Those classes are generated from the specification. They refuse unknown and missing keys, and bad
times, ids and URIs, and they write their own schema URLs.
"""

import json
import sys

from openlineage.client import event_v2 as events
from openlineage.client import facet_v2 as facets
from openlineage.client.serde import Serde

JOB_FACETS = {
    "jobType": facets.job_type_job.JobTypeJobFacet,
    "documentation": facets.documentation_job.DocumentationJobFacet,
}
DATASET_FACETS = {
    "schema": facets.schema_dataset.SchemaDatasetFacet,
    "version": facets.dataset_version_dataset.DatasetVersionDatasetFacet,
    "ownership": facets.ownership_dataset.OwnershipDatasetFacet,
    "documentation": facets.documentation_dataset.DocumentationDatasetFacet,
}
ITEMS = {
    "fields": facets.schema_dataset.SchemaDatasetFacetFields,
    "owners": facets.ownership_dataset.Owner,
}


def facet(kind, values):
    del values["_schemaURL"]
    for key in ITEMS.keys() & values:
        values[key] = [ITEMS[key](**item) for item in values[key]]
    return kind(producer=values.pop("_producer"), **values)


def with_facets(kind, kinds, values):
    made = {name: facet(kinds[name], each) for name, each in values.pop("facets").items()}
    return kind(facets=made, **values)


def rebuild(event):
    del event["schemaURL"]
    event["job"] = with_facets(events.Job, JOB_FACETS, event["job"])
    for side, kind in (("inputs", events.InputDataset), ("outputs", events.OutputDataset)):
        event[side] = [with_facets(kind, DATASET_FACETS, each) for each in event[side]]
    if "run" not in event:
        return events.JobEvent(**event)
    event.update(run=events.Run(**event["run"]), eventType=events.RunState(event["eventType"]))
    return events.RunEvent(**event)


for line in sys.stdin:
    print(Serde.to_json(rebuild(json.loads(line))))
