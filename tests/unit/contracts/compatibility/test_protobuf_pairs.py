"""Verdicts on generated Protobuf pairs, held to protobuf's own parser.

For a longer run, set SCHEMA_PAIRS to three times the number of pairs.
"""

import copy
import json
import os
from collections import Counter
from random import Random

import pytest
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from google.protobuf.message import DecodeError, Message

from sidecar.contracts.compatibility import Direction, compare
from sidecar.contracts.schemas import load_schema
from sidecar.registry.protoc import build_pool

PAIRS = int(os.environ.get("SCHEMA_PAIRS", "120")) // 3
pytestmark = pytest.mark.timeout(180 + 2 * PAIRS)

VALUES = {
    **dict.fromkeys(("int32", "sint32", "sfixed32"), (-(2**31), 2**31 - 1, 2)),
    **dict.fromkeys(("int64", "sint64", "sfixed64"), (-(2**63), 2**63 - 1, 2)),
    **dict.fromkeys(("uint32", "fixed32"), (2**32 - 1, 2)),
    **dict.fromkeys(("uint64", "fixed64"), (2**64 - 1, 2)),
    **dict.fromkeys(("float", "double"), (0.5,)),
    "bool": (True,),
    "string": ("é", "a"),
    "bytes": (b"\xff", b"a"),
}
ALIKE = [
    ["int32", "int64", "uint32", "uint64", "bool", "Kind"],
    ["string", "bytes", "Part"],
    ["sint32", "sint64", "int32"],
    ["fixed32", "sfixed32", "float"],
    ["fixed64", "sfixed64", "double"],
]


def random_field(pick, syntax, number):
    labels = ["optional", "repeated", "oneof", "map", "" if syntax == "proto3" else "required"]
    kind = pick.choice(pick.choice(ALIKE))
    return {"name": f"f{number}", "number": number, "type": kind, "label": pick.choice(labels)}


def random_pair(pick):
    syntax = pick.choice(["proto2", "proto3"])
    old = {name: [random_field(pick, syntax, n) for n in (1, 2, 3)] for name in ("Order", "Part")}
    old["Order"].append({"name": "part", "number": 9, "type": "Part", "label": "optional"})
    old |= {"Kind": [0, 1], "syntax": syntax}
    new = copy.deepcopy(old)
    for turn in range(pick.randint(1, 2)):
        fields = new[pick.choice(["Order", "Order", "Part"])]
        field, fresh = pick.choice(fields[:3]), random_field(pick, syntax, 4 + turn)
        match pick.choice("tttlllarnke"):
            case "t":
                field["type"] = pick.choice(next(x for x in ALIKE if field["type"] in x))
            case "l":
                field["label"] = fresh["label"]
            case "a":
                fields.append(fresh)
            case "r":
                fields.remove(field)
            case "n":
                field["name"] = f"renamed{turn}"
            case "k":
                fields[0]["number"], fields[-1]["number"] = (
                    fields[-1]["number"],
                    fields[0]["number"],
                )
            case "e":
                new["Kind"] = [0, *pick.sample([1, 2], pick.randint(1, 2))]
    return old, new


def as_text(model):
    def line(field):
        forms = {"map": "map<string, {type}>", "oneof": "{type}"}
        return (forms.get(field["label"], "{label} {type}") + " {name} = {number};").format(**field)

    text = f'syntax = "{model["syntax"]}";\n'
    for name in ("Order", "Part"):
        chosen = " ".join(line(field) for field in model[name] if field["label"] == "oneof")
        others = " ".join(line(field) for field in model[name] if field["label"] != "oneof")
        text += f"message {name} {{ {others} {chosen and f'oneof c {{ {chosen} }}'} }}\n"
    return text + f"enum Kind {{ {' '.join(f'K{n} = {n};' for n in model['Kind'])} }}"


def fill(message, pick, depth=2):
    def value_for(field):
        if field.enum_type:
            return pick.choice(field.enum_type.values).number
        return pick.choice(VALUES[FieldDescriptorProto.Type.Name(field.type)[5:].lower()])

    message.SetInParent()
    for field in pick.sample(list(message.DESCRIPTOR.fields), len(message.DESCRIPTOR.fields)):
        if (pick.random() < 0.2 and not field.is_required) or (field.message_type and not depth):
            continue
        held = getattr(message, field.name)
        if is_map(field):
            inner = field.message_type.fields[1]
            for key in "ab":
                fill(held[key], pick, depth - 1) if inner.message_type else held.update(
                    {key: value_for(inner)}
                )
        elif field.message_type:
            for each in (held.add(), held.add()) if field.is_repeated else (held,):
                fill(each, pick, depth - 1)
        elif field.is_repeated:
            held.extend([value_for(field), value_for(field)])
        else:
            setattr(message, field.name, value_for(field))
    return message


def is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def values_of(message, field):
    held = getattr(message, field.name)
    if is_map(field):
        return [field_entry(field, key, held[key]) for key in sorted(held)]
    return list(held) if field.is_repeated else [held]


def field_entry(field, key, value):
    return message_factory.GetMessageClass(field.message_type)(key=key, value=value)


def is_same(written, read):
    """Whether the reader has every value that it has a field for, by name or else by number."""
    if not (isinstance(written, Message) and isinstance(read, Message)):
        if isinstance(written, Message):
            return isinstance(read, bytes) and type(written).FromString(read) == written
        return (written.encode() if isinstance(written, str) else written) == (
            read.encode() if isinstance(read, str) else read
        )
    for field, _ in written.ListFields():
        fields = read.DESCRIPTOR
        if other := fields.fields_by_name.get(field.name) or fields.fields_by_number.get(
            field.number
        ):
            ours, theirs = values_of(written, field), values_of(read, other)
            if is_map(field) and not is_map(other):
                # A map's entries come in any order.
                is_kept = all(any(safely_same(one, each) for each in theirs) for one in ours)
            else:
                is_kept = len(ours) == len(theirs) and all(map(is_same, ours, theirs))
            if not is_kept:
                return False
    return True


def safely_same(written, read):
    try:
        return is_same(written, read)
    except DecodeError:
        return False


def survives(message, reader):
    try:
        read = reader.FromString(message.SerializeToString())
        return read.IsInitialized() and is_same(message, read)
    except (DecodeError, UnicodeDecodeError):
        return False


def test_no_protobuf_verdict_is_refuted_by_a_real_encode_and_parse(tmp_path):
    tally = Counter()
    for seed in range(PAIRS):
        pick, schemas = Random(seed), []
        texts = list(map(as_text, random_pair(pick)))
        for text in texts:
            (tmp_path / "order.proto").write_text(text)
            schemas.append(load_schema(tmp_path / "order.proto"))
        result = compare(*schemas)
        found = (build_pool(each.document).FindMessageTypeByName("Order") for each in schemas)
        classes = list(map(message_factory.GetMessageClass, found))
        for direction, (writer, reader) in zip(Direction, (classes, classes[::-1]), strict=True):
            messages = [x for _ in range(40) if (x := fill(writer(), pick)).IsInitialized()]
            is_refuted = not all(survives(message, reader) for message in messages)
            context = f"seed {seed}, {direction}:\n" + "\n".join(texts)
            assert not (result.holds(direction) and is_refuted), context
            tally[
                "holds" if result.holds(direction) else "refuted" if is_refuted else "strict"
            ] += 1
            for finding in (x for x in result.findings if x.direction is direction and x.example):
                example = json_format.ParseDict(json.loads(finding.example), writer())
                assert not survives(example, reader), (context, finding)
                tally["examples"] += 1
    print(dict(tally))
    assert min(tally["holds"], tally["refuted"]) > PAIRS / 3 and tally["examples"]
    assert tally["strict"] <= PAIRS / 5
