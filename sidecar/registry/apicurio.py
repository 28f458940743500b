"""Apicurio's own API, for the ids and kinds of schema that Confluent's has no place for."""

import re
from typing import Any
from urllib.parse import quote

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from sidecar.registry.client import REFERENCES_MAX, Source
from sidecar.registry.connection import connect
from sidecar.registry.errors import RegistryError
from sidecar.registry.settings import RegistrySettings

MEDIA_TYPES = {"OPENAPI": "application/json", "GRAPHQL": "application/graphql"}

# Confluent's code for "schema not found".
_NO_SCHEMA = 40403


def artifacts_url(settings: RegistrySettings) -> str:
    need = "Confluent's API takes no OpenAPI or GraphQL schema. Apicurio does"
    return f"{_api_url(settings, need)}/groups/default/artifacts"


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
        query, text = {"ifExists": "RETURN_OR_UPDATE"}, source.text.encode()
        answer = _ask(client, "POST", url, headers, params=query, content=text)
        return str(answer.json()["version"])


def fetch(settings: RegistrySettings, schema_id: str) -> tuple[Source, dict[str, Source]]:
    """The schema of "globalId 7" or "contentId 7", and by name all that it refers to.

    Confluent's API would answer for the same number, but with another schema.
    """
    api = _api_url(settings, f"a value names its schema by Apicurio's {schema_id}")
    key, number = schema_id.split()
    referenced: dict[str, Source] = {}
    seen: set[str] = set()
    with connect(settings, f"fetch schema {schema_id}") as client:
        found = _ask(client, "GET", f"{api}/search/artifacts", {}, params={key: number}).json()
        if not found["artifacts"]:
            raise SchemaRegistryError(404, _NO_SCHEMA, "no artifact has that id")

        def visit(url: str) -> Source:
            for each in _ask(client, "GET", f"{url}/references", {}).json():
                if each["name"] not in seen:
                    seen.add(each["name"])
                    if len(seen) > REFERENCES_MAX:
                        raise RegistryError(f"a schema refers to over {REFERENCES_MAX} others")
                    steps = each.get("groupId") or "default", each["artifactId"], each["version"]
                    group, artifact, version = (quote(str(step), safe="") for step in steps)
                    other = f"{api}/groups/{group}/artifacts/{artifact}/versions/{version}"
                    referenced[each["name"]] = visit(other)
            text = _ask(client, "GET", url, {}).content.decode()
            return Source(str(found["artifacts"][0]["type"]), text)

        return visit(f"{api}/ids/{key}s/{number}"), referenced


def _api_url(settings: RegistrySettings, need: str) -> str:
    found = re.fullmatch(r"(.+)/apis/ccompat/v\d+", settings.url)
    if found is None:
        raise RegistryError(
            f"{need}, but {settings.url} does not end in /apis/ccompat/v6 or v7, as its URL would"
        )
    return f"{found[1]}/apis/registry/v2"


def _ask(
    client: SchemaRegistryClient, method: str, url: str, headers: dict[str, str], **more: Any
) -> Any:
    # The client has no call for this, but its session has the TLS settings and credentials.
    rest = client._rest_client
    if rest.bearer_auth_credentials_source:
        rest.handle_bearer_auth(headers)
    answer = rest.session.request(method, url, headers=headers, **more)
    if answer.is_success:
        return answer
    try:
        problem = answer.json()
        causes = [str(cause["description"]) for cause in problem.get("causes") or ()]
        code, reason = answer.status_code, "; ".join([str(problem["message"]), *causes])
    except (ValueError, LookupError, TypeError, AttributeError):
        code, reason = SchemaRegistryError.UNKNOWN, ""
    raise SchemaRegistryError(answer.status_code, code, reason)
