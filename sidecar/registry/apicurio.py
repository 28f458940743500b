"""Apicurio's own API, for the kinds of schema that Confluent's has no place for."""

import re

from confluent_kafka.schema_registry.error import SchemaRegistryError

from sidecar.registry.client import Source
from sidecar.registry.connection import connect
from sidecar.registry.errors import RegistryError
from sidecar.registry.settings import RegistrySettings

MEDIA_TYPES = {"OPENAPI": "application/json", "GRAPHQL": "application/graphql"}


def artifacts_url(settings: RegistrySettings) -> str:
    found = re.fullmatch(r"(.+)/apis/ccompat/v\d+", settings.url)
    if found is None:
        raise RegistryError(
            "Confluent's API takes no OpenAPI or GraphQL schema. Apicurio does, but "
            f"{settings.url} does not end in /apis/ccompat/v6 or v7, as its URL would"
        )
    return f"{found[1]}/apis/registry/v2/groups/default/artifacts"


def publish(settings: RegistrySettings, name: str, version: str, source: Source) -> str:
    """Gives the artifact's version that has this content, which is `version` if it is new."""
    url = artifacts_url(settings)
    headers = {
        "Content-Type": MEDIA_TYPES[source.kind],
        "X-Registry-ArtifactId": name,
        "X-Registry-ArtifactType": source.kind,
        "X-Registry-Version": version,
    }
    with connect(settings, f"register {name}") as client:
        # The client has no call for this, but its session has the TLS settings and credentials.
        rest = client._rest_client
        if rest.bearer_auth_credentials_source:
            rest.handle_bearer_auth(headers)
        query = {"ifExists": "RETURN_OR_UPDATE"}
        answer = rest.session.post(url, params=query, headers=headers, content=source.text.encode())
        if answer.is_success:
            return str(answer.json()["version"])
        try:
            problem = answer.json()
            causes = [str(cause["description"]) for cause in problem.get("causes") or ()]
            code, reason = answer.status_code, "; ".join([str(problem["message"]), *causes])
        except (ValueError, LookupError, TypeError, AttributeError):
            code, reason = SchemaRegistryError.UNKNOWN, ""
        raise SchemaRegistryError(answer.status_code, code, reason)
