"""Random pairs of related schemas, and records to try on them. All of it follows from a seed."""

import copy
from datetime import UTC, date, datetime
from decimal import Decimal

NAMES = ["a", "b", "c", "ab"]
STRINGS = [*NAMES, "", "A", "ba", "abc", "aaaa", "1", "12", "a1", "a\n", "2024-01-31", "a@b.c"]
NUMBERS = [-3, -1, 0, 1, 2, 3, 4, 6, 12, -0.5, 0.25, 0.5, 1.5, 2.0]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]
PATTERNS = ["^a", "b$", "^[a-c]*$", "^.{2}$", "[0-9]", "^(?!a)", "^(a|b)+$", "a(?=b)", r"^\d+$"]
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


class JsonSchemas:
    def __init__(self, random):
        self.random = random
        self.draft_7 = random.random() < 0.3

    def pair(self):
        old = self.schema(3, guarded=False, at_least=2)
        if "#/definitions/d" in str(old):
            old["definitions"] = {"d": self.schema(2, guarded=False, at_least=1)}
        elif self.random.random() < 0.3:
            old = {"type": "object", "properties": {"a": old, "b": {"$ref": "#"}}}
        old.setdefault("definitions", {"d": True})
        new = copy.deepcopy(old)
        for _ in range(self.random.choice([1, 1, 2, 3])):
            self.edit(new)
        for node in (*subschemas(old), *subschemas(new)):
            if isinstance(node.get("items"), bool):  # The stock validator crashes on this pair.
                node.pop("additionalItems", None)
        if self.draft_7:
            old["$schema"] = new["$schema"] = DRAFT_7
        return old, new

    def schema(self, depth, guarded, at_least=0):
        """A reference is made only inside a property or an item, so that none loops on the spot."""
        pick = self.random
        if not at_least and pick.random() < 0.1:
            return pick.random() < 0.6
        if guarded and pick.random() < 0.15:
            return {"$ref": pick.choice(["#", "#/definitions/d"])}
        family = pick.choice(["string", "number", "array", "object", "object", None])
        schema = {"type": family} if family and pick.random() < 0.75 else {}
        for _ in range(pick.randint(at_least, 3 if depth > 1 else 2)):
            schema.update(self.keyword(depth, guarded, family))
        return schema

    def keyword(self, depth, guarded, family=None):
        pick = self.random

        def inner():
            return self.schema(depth - 1, True)

        def beside():
            return self.schema(depth - 1, guarded)

        def size(*names):
            return {pick.choice(names): pick.randint(0, 3)}

        def names():
            return pick.sample(NAMES, pick.randint(1, 2))

        bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
        makers = {
            None: [
                lambda: {"type": pick.sample(TYPES, pick.randint(1, 3))},
                lambda: {"enum": [self.value(1) for _ in range(pick.randint(1, 4))]},
                lambda: {"const": self.value(1)},
            ],
            "string": [
                lambda: size("minLength", "maxLength"),
                lambda: {"pattern": pick.choice(PATTERNS)},
                lambda: {"format": pick.choice(["date", "email"])},
            ],
            "number": [
                lambda: {pick.choice(bounds): pick.choice(NUMBERS)},
                lambda: {"multipleOf": pick.choice([0.25, 0.5, 1, 1.5, 2, 3])},
            ],
            "array": [lambda: size("minItems", "maxItems"), lambda: {"uniqueItems": True}],
            "object": [
                lambda: size("minProperties", "maxProperties"),
                lambda: {"required": names()},
            ],
        }
        if depth > 0:
            makers[None] += 2 * [
                lambda: {pick.choice(["allOf", "anyOf", "oneOf"]): [beside(), beside()]},
                lambda: {"oneOf": [beside(), beside(), beside()]},
                lambda: {"not": beside()},
                lambda: {"if": beside(), pick.choice(["then", "else"]): beside()},
            ]
            makers["array"] += [lambda: {"items": inner()}, lambda: {"contains": inner()}]
            makers["object"] += [
                *3 * [lambda: {"properties": {name: inner() for name in names()}}],
                lambda: {"additionalProperties": pick.choice([False, inner()])},
                lambda: {"patternProperties": {pick.choice(PATTERNS): inner()}},
                lambda: {"propertyNames": self.keyword(0, False, "string")},
            ]
        if depth > 0 and self.draft_7:
            makers["array"] += [lambda: {"items": [inner(), inner()], "additionalItems": inner()}]
            makers["object"] += [
                lambda: {"dependencies": {pick.choice(NAMES): pick.choice([names(), beside()])}}
            ]
        elif depth > 0:
            makers["array"] += [
                lambda: {"prefixItems": [inner() for _ in names()]},
                lambda: {"contains": inner(), **size("minContains", "maxContains")},
                lambda: {"unevaluatedItems": pick.choice([False, inner()])},
            ]
            makers["object"] += [
                lambda: {"dependentRequired": {pick.choice(NAMES): names()}},
                lambda: {"dependentSchemas": {pick.choice(NAMES): beside()}},
                lambda: {"unevaluatedProperties": pick.choice([False, inner()])},
            ]
        return pick.choice(makers[family if pick.random() < 0.85 else None])()

    def edit(self, root):
        node = self.random.choice(list(subschemas(root)))
        keys = [key for key in node if key != "definitions"]
        if keys and self.random.random() < 0.4:
            del node[self.random.choice(keys)]
        else:
            families = ["string", "number", "array", "object"]
            family = node["type"] if node.get("type") in families else self.random.choice(families)
            node.update(self.keyword(1, False, family))

    def value(self, depth):
        pick = self.random
        shape = pick.choice("ssnnbaaooo" if depth else "ssnnb")
        size = pick.choice([0, 1, 1, 2, 2, 3, 4])
        if shape == "a":
            return [self.value(depth - 1) for _ in range(size)]
        if shape == "o":
            return {key: self.value(depth - 1) for key in pick.sample([*NAMES, "1", ""], size)}
        return pick.choice({"s": STRINGS, "n": NUMBERS, "b": [True, False, None]}[shape])


def subschemas(node):
    if not isinstance(node, dict):
        return
    yield node
    for key, value in node.items():
        if key in ("properties", "patternProperties", "definitions", "dependentSchemas"):
            children = value.values()
        elif key in ("enum", "const", "dependencies", "dependentRequired"):
            children = []
        else:
            children = value if isinstance(value, list) else [value]
        for child in children:
            yield from subschemas(child)


AVRO_VALUES = [
    ("null", [None]),
    ("boolean", [True, False]),
    ("int", [0, -(2**31)]),
    ("long", [0, 2**40]),
    ("float", [0.5]),
    ("double", [0.1]),
    ("string", ["", "é"]),
    ("bytes", [b"a", b"\xff"]),
    ({"type": "int", "logicalType": "date"}, [date(2024, 1, 31)]),
    *(
        ({"type": "long", "logicalType": f"timestamp-{unit}"}, [datetime(2024, 1, 31, tzinfo=UTC)])
        for unit in ("millis", "micros")
    ),
    *(
        ({"type": "bytes", "logicalType": "decimal", "precision": p, "scale": s}, [Decimal(text)])
        for p, s, text in ((4, 2, "12.34"), (6, 2, "1234.56"), (6, 4, "12.3456"))
    ),
]


class AvroSchemas:
    def __init__(self, random):
        self.random = random
        self.count = 0

    def pair(self):
        old = self.record(2)
        new = copy.deepcopy(old)
        for _ in range(self.random.randint(1, 2)):
            self.edit(new)
        return old, new

    def name(self):
        self.count += 1
        return f"n{self.count}"

    def record(self, depth):
        fields = [self.field(depth - 1) for _ in range(self.random.randint(1, 3))]
        return {"type": "record", "name": self.name(), "fields": fields}

    def field(self, depth):
        field = {"name": self.name(), "type": self.type(depth)}
        if self.random.random() < 0.4 and avro_kind(field["type"]) not in ("null", "union"):
            return field | {"type": ["null", field["type"]], "default": None}
        return field

    def type(self, depth):
        pick = self.random
        match pick.choice("ppppefuamr" if depth >= 0 else "ppppef"):
            case "e":
                return {"type": "enum", "name": self.name(), "symbols": pick.sample("ABC", 2)}
            case "f":
                return {"type": "fixed", "name": self.name(), "size": pick.randint(1, 2)}
            case "u":
                return list({avro_kind(t): t for t in (self.type(-1), self.type(-1))}.values())
            case "a":
                return {"type": "array", "items": self.type(depth - 1)}
            case "m":
                return {"type": "map", "values": self.type(depth - 1)}
            case "r":
                return self.record(depth)
        return copy.deepcopy(pick.choice(AVRO_VALUES)[0])

    def edit(self, record):
        pick, fields = self.random, record["fields"]
        field = pick.choice(fields)
        inner = field["type"][-1] if isinstance(field["type"], list) else field["type"]
        if avro_kind(inner) in ("record", "enum", "fixed") and pick.random() < 0.3:
            inner.update(aliases=[inner["name"]] * pick.randint(0, 1), name=self.name())
        elif avro_kind(inner) == "record":
            self.edit(inner)
        elif avro_kind(inner) == "enum":
            inner["symbols"] = pick.sample("ABC", pick.randint(1, 3))
            inner.pop("default", None)
            inner.update({"default": inner["symbols"][0]} if pick.random() < 0.3 else {})
        elif avro_kind(inner) == "array":
            inner["items"] = self.type(-1)
        elif (action := pick.choice("adrtttt")) == "a":
            fields.append(self.field(0))
        elif action == "d" and len(fields) > 1:
            fields.remove(field)
        elif action == "r":
            field.update(name=self.name(), aliases=[field["name"]])
        else:
            field.pop("default", None)
            field["type"] = self.type(0)

    def value(self, schema):
        pick = self.random
        match avro_kind(schema):
            case "union":
                branch = pick.choice(schema)
                name = branch.get("name") if isinstance(branch, dict) else None
                if isinstance(branch, dict) and "logicalType" in branch:
                    return self.value(branch)
                return name or avro_kind(branch), self.value(branch)
            case "record":
                return {field["name"]: self.value(field["type"]) for field in schema["fields"]}
            case "enum":
                return pick.choice(schema["symbols"])
            case "fixed":
                return b"\xff" * schema["size"]
            case "array":
                return [self.value(schema["items"]) for _ in range(2)]
            case "map":
                return {"k": self.value(schema["values"])}
        return pick.choice(next(values for one, values in AVRO_VALUES if one == schema))


def avro_kind(schema):
    if isinstance(schema, list):
        return "union"
    return schema if isinstance(schema, str) else schema["type"]
