"""The catalog as one AsyncAPI 3 document: a channel for each topic, an operation for each port."""

import hashlib
import json
from typing import Any

from sidecar.catalog.clusters import Cluster
from sidecar.catalog.exports.draft7 import as_components
from sidecar.catalog.exports.markdown import described, plain
from sidecar.catalog.model import Catalog, Port, Product, Topic
from sidecar.catalog.names import key, slug
from sidecar.contracts import Status
from sidecar.contracts.schemas import SchemaKind

_AVRO = "application/vnd.apache.avro+json;version=1.9.0"
_CONTENT_TYPES = {"json": "application/json", "protobuf": "application/x-protobuf"}

Json = dict[str, Any]


def document(catalog: Catalog) -> Json:
    ports = [port for topic in catalog.topics for port in (*topic.writers, *topic.readers)]
    products = sorted({port.product for port in ports}, key=lambda product: product.name)
    clusters = sorted({topic.cluster for topic in catalog.topics})
    schemas: Json = {}
    body = {
        "servers": {_server_key(cluster): _server(cluster) for cluster in clusters},
        "channels": {key(topic): _channel(topic) for topic in catalog.topics},
        "operations": {str(port): _operation(port, port.topic) for port in ports if port.topic},
        "components": {
            "messages": {key(product): _message(product, schemas) for product in products},
            "schemas": schemas,
        },
    }
    # Pipelines have no version, and this one changes exactly when the document does.
    version = hashlib.sha256(json.dumps(body).encode()).hexdigest()[:12]
    title = ", ".join(pipeline.name for pipeline in catalog.pipelines)
    return {"asyncapi": "3.0.0", "info": {"title": title, "version": version}, **body}


def _server_key(cluster: Cluster) -> str:
    return slug(cluster.name.replace(".", " "))


def _server(cluster: Cluster) -> Json:
    server = {"title": cluster.name, "protocol": "kafka"}
    if cluster.brokers:
        return {**server, "host": cluster.brokers[0]}
    variable = {"description": f"A broker of the cluster {cluster.name}, as host:port."}
    return {**server, "host": "{broker}", "variables": {"broker": variable}}


def _channel(topic: Topic) -> Json:
    binding = {"topic": topic.name, "partitions": topic.partitions, "replicas": topic.replicas}
    return {
        "address": topic.name,
        "servers": [{"$ref": f"#/servers/{_server_key(topic.cluster)}"}],
        "messages": {key(p): {"$ref": f"#/components/messages/{key(p)}"} for p in topic.products},
        "bindings": {"kafka": {name: value for name, value in binding.items() if value}},
    }


def _operation(port: Port, topic: Topic) -> Json:
    channel = f"#/channels/{key(topic)}"
    operation: Json = {
        "action": "send" if port.writes else "receive",
        "channel": {"$ref": channel},
        "messages": [{"$ref": f"{channel}/messages/{key(port.product)}"}],
        "tags": [{"name": port.streamlet.pipeline.name}],
    }
    if description := port.streamlet.descriptor.description:
        operation["description"] = plain(description)
    if port.is_table:
        operation["x-table"] = True
    if port.group:
        operation["bindings"] = {"kafka": {"groupId": {"type": "string", "enum": [port.group]}}}
    return operation


def _message(product: Product, schemas: Json) -> Json:
    message: Json = {"name": product.name, "x-enforcement": product.enforcement}
    # Where pipelines disagree, the writer's format is what is really on the topic.
    format = next(port.format for port in (*product.writers, *product.readers) if port.topic)
    message["contentType"] = _CONTENT_TYPES.get(format, "application/octet-stream")
    if format in ("avro", "protobuf"):
        encoding = {"schemaIdLocation": "payload", "schemaIdPayloadEncoding": "confluent"}
        message["bindings"] = {"kafka": encoding}
    if (contract := product.contract) is None:
        return message
    message |= {"x-version": str(contract.version), "x-owner": contract.owner}
    # A payload lacks what only the ODCS file says, and some schema languages give none.
    message |= {"x-owners": product.owners, "x-fields": described(contract.fields)}
    if contract.schema.calls:
        message["x-calls"] = described(contract.schema.calls)
    if contract.description:
        message["description"] = plain(contract.description)
    if contract.status is not Status.ACTIVE:
        message["deprecated"] = True
    if contract.schema.kind is SchemaKind.JSON_SCHEMA:
        schemas |= as_components(contract.schema.document, key(product))
        message["payload"] = {"$ref": f"#/components/schemas/{key(product)}"}
    elif contract.schema.kind is SchemaKind.AVRO:
        message["payload"] = {"schemaFormat": _AVRO, "schema": _avro(contract.schema.document)}
    return message


def _avro(value: Any) -> Any:
    """Avro allows any attribute, but an AsyncAPI tool would fetch one that is named `$ref`."""
    if isinstance(value, dict):
        return {name: _avro(item) for name, item in value.items() if name != "$ref"}
    return [_avro(item) for item in value] if isinstance(value, list) else value
