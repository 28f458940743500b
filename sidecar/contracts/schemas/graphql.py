"""Loading GraphQL SDL."""

from typing import Any

import graphql
from graphql.validation.validate import validate_sdl

from sidecar.contracts.schemas.fields import describe
from sidecar.contracts.schemas.model import Schema, SchemaError, SchemaKind
from sidecar.contracts.schemas.sources import Sources
from sidecar.text.json_text import MAX_VALUES

_JSON_TYPES = {"Int": "integer", "Float": "number", "Boolean": "boolean"} | dict.fromkeys(
    ("String", "ID"), "string"
)


def load(sources: Sources) -> Schema:
    text, name = sources.text(sources.path), sources.name(sources.path)
    try:
        document = _with_base_types(graphql.parse(text, max_tokens=MAX_VALUES))
        # Servers bring directives of their own, such as Apollo's @key, which no file declares.
        errors = [e for e in validate_sdl(document) if "Unknown directive" not in e.message]
        if not errors:
            schema = graphql.build_ast_schema(document, assume_valid_sdl=True)
            # A contract may describe only types, with no query to reach them.
            errors = [e for e in graphql.validate_schema(schema) if "Query root" not in e.message]
    except graphql.GraphQLError as error:
        errors = [error]
    except TypeError as error:
        raise SchemaError(f"{name}: {error}") from None
    if errors:
        raise SchemaError(
            f"{name}, line {error.locations[0].line if error.locations else 1}: {error.message}"
            for error in errors
        )
    types = [one for key, one in schema.type_map.items() if not key.startswith("__")]
    if all(map(graphql.is_specified_scalar_type, types)):
        raise SchemaError(f"{name}: defines no type; is it a query, not a schema?")
    fields = {
        f"{owner.name}.{key}": field
        for owner in types
        for key, field in getattr(owner, "fields", {}).items()
    }
    root = {
        "description": schema.description or "",
        "properties": {path: _json_schema(field) for path, field in fields.items()},
        "required": [path for path in fields if graphql.is_non_null_type(fields[path].type)],
    }
    return describe(SchemaKind.GRAPHQL, sources.path, sources.files, schema, root)


def _with_base_types(document: graphql.DocumentNode) -> graphql.DocumentNode:
    """A federation subgraph extends types that others define. Its first extension stands in."""
    nodes = list(document.definitions)
    defined = {node.name.value for node in nodes if isinstance(node, graphql.TypeDefinitionNode)}
    for index, node in enumerate(nodes):
        if isinstance(node, graphql.TypeExtensionNode) and node.name.value not in defined:
            defined.add(node.name.value)
            definition = getattr(graphql, type(node).__name__.replace("Extension", "Definition"))
            nodes[index] = definition(**{key: getattr(node, key) for key in node.keys})
    return graphql.DocumentNode(definitions=tuple(nodes))


def _json_schema(field: Any) -> dict[str, Any]:
    one = graphql.get_nullable_type(field.type)
    own: dict[str, Any] = {"type": "array" if graphql.is_list_type(one) else "object"}
    if graphql.is_scalar_type(one):
        own = {"type": _JSON_TYPES.get(one.name, [])}
    elif graphql.is_enum_type(one):
        own = {"enum": list(one.values)}
    return own | {"x-type": str(field.type), "description": field.description or ""}
