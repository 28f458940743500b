"""Loading OpenAPI. The files it refers to are copied in first, so the validator opens nothing."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import openapi_spec_validator as spec_validator
from jsonschema_path import SchemaAccessor, SchemaPath
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from sidecar.contracts.schemas.fields import describe
from sidecar.contracts.schemas.json_validator import closest_error
from sidecar.contracts.schemas.keywords import layers, target
from sidecar.contracts.schemas.model import Field, Schema, SchemaError, SchemaKind, join_path
from sidecar.contracts.schemas.sources import Sources
from sidecar.text.files import UnreadableFile
from sidecar.text.json_text import Location

OTHER_FILES = "x-flow-files"
# In these objects the keys are the author's own names, so "description" there is no keyword.
NAME_MAPS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependentRequired", "definitions"}
    | {"$defs", "schemas", "parameters", "responses", "requestBodies", "headers", "content"}
    | {"securitySchemes", "securityDefinitions", "links", "callbacks", "pathItems", "paths"}
    | {"webhooks", "variables", "encoding", "mapping", "scopes", "examples", OTHER_FILES}
)
# These hold data, in which nothing is a keyword.
DATA = frozenset({"example", "value", "default", "enum", "const", "security"})
METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")

_VERSIONS = {"2.0": "V2", "3.0": "V30", "3.1": "V31", "3.2": "V32"}


def load(sources: Sources) -> Schema:
    document = sources.document(sources.path)
    if not isinstance(document.value, dict):
        raise SchemaError(f"{document.source}: an OpenAPI document must be an object")
    bundle = _bundle(sources)
    # YAML reads `version: 1.0` as a number, where OpenAPI wants the text.
    for owner, key in ((bundle, "openapi"), (bundle, "swagger"), (bundle.get("info"), "version")):
        if isinstance(owner, dict) and isinstance(owner.get(key), int | float):
            owner[key] = str(owner[key])
    if isinstance(paths := bundle.get("paths"), dict):  # The validator trips over extensions here.
        bundle["paths"] = {path: paths[path] for path in paths if not path.startswith("x-")}
    version = str(bundle.get("openapi", bundle.get("swagger")))
    validator = getattr(spec_validator, f"OpenAPI{_VERSIONS.get(version[:3])}SpecValidator", None)
    if validator is None:
        raise SchemaError(f"{document.source}: OpenAPI {version} is not a version we know")
    # The library's own resolver fetches URLs even when given no handlers. This one cannot.
    resolver = Registry().with_resource("", DRAFT202012.create_resource(bundle)).resolver()
    problems = []
    try:
        for error in validator(SchemaPath(SchemaAccessor(bundle, resolver))).iter_errors():
            error = closest_error(error)
            at = tuple(error.absolute_path)
            where = f", line {document.line(*at)}: {join_path(at)}" if at in document.lines else ""
            problems.append(f"{document.source}{where.removesuffix(': ')}: {error.message[-200:]}")
    except Exception as error:  # After a first fault, the validator trips over what follows.
        problems = problems or [f"{document.source}: not valid OpenAPI: {str(error)[:200]}"]
    if problems:
        raise SchemaError(list(dict.fromkeys(problems))[:50])
    # Its fields are the named schemas and their properties, as `Order` and `Order.id`.
    named = bundle.get("components", {}).get("schemas", bundle.get("definitions", {}))
    root = bundle | bundle["info"] | {"properties": named}
    calls = (
        Field(
            f"{method.upper()} {path}", "", False, one.get("summary") or one.get("description", "")
        )
        for (_, path, method), one in operations(bundle).items()
    )
    return describe(SchemaKind.OPENAPI, sources.path, sources.files, bundle, root, calls)


def _bundle(sources: Sources) -> dict[str, Any]:
    paths = [sources.path]

    def local(reference: str, origin: Path) -> str:
        file, _, pointer = reference.partition("#")
        path = sources.follow(unquote(file), origin) if file else origin
        if pointer[:1] in ("", "/") and target(sources.document(path).value, pointer) is None:
            raise UnreadableFile("there is nothing there")
        if path not in paths:
            paths.append(path)
        prefix = "" if path == sources.path else f"/{OTHER_FILES}/file{paths.index(path)}"
        return f"#{prefix}{pointer}"

    def copy(value: Any, path: Path, at: Location, names: bool) -> Any:
        if isinstance(value, list):
            return [copy(item, path, (*at, index), False) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        result = {}
        for key, item in value.items():
            if key in ("$ref", "$dynamicRef") and isinstance(item, str):
                try:
                    result[key] = local(item, path)
                except (UnreadableFile, ValueError) as error:
                    where = f"{sources.name(path)}, line {sources.document(path).line(*at, key)}"
                    raise SchemaError(f"{where}: cannot follow {item!r}: {error}") from None
            elif key in DATA and not names and at:
                result[key] = item
            else:
                result[key] = copy(item, path, (*at, key), not names and key in NAME_MAPS)
        return result

    # `paths` grows while this runs, as references are met.
    main, *others = (copy(sources.document(path).value, path, (), False) for path in paths)
    bundle: dict[str, Any] = main
    if others:
        bundle[OTHER_FILES] = {f"file{index}": one for index, one in enumerate(others, 1)}
    return bundle


def operations(bundle: dict[str, Any]) -> dict[tuple[str, str, str], Any]:
    """By section, path and method."""
    return {
        (section, path, method): operation
        for section in ("paths", "webhooks")
        for path, item in bundle.get(section, {}).items()
        for part in layers(bundle, item)
        for method, operation in (part | part.get("additionalOperations", {})).items()
        if method in (*METHODS, *part.get("additionalOperations", ()))
    }
