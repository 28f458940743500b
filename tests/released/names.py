"""The names that programs may rely on, read from the code, and `names.txt`, which lists them.

`python -m tests.released.names` adds the new ones to the list, and never removes a line.
A line is one fact, or a signature in which `=` marks what is optional.
"""

import dis
import enum
import inspect
import itertools
import re
import sys
import tomllib
from importlib import import_module
from pathlib import Path
from typing import Literal, Protocol, get_args, get_origin

import typer
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

import sidecar

LIST = Path(__file__).with_name("names.txt")
PACKAGE = Path(sidecar.__file__).parent
ADD = "python -m tests.released.names"

_OPERATORS = {
    f"__{name}__"
    for name in ("call", "contains", "getitem", "iter", "len", "enter", "exit", "aenter", "aexit")
}
_ROOTS = (object, BaseException, Exception)
# It runs itself as a child process, and nobody else does.
_NO_ENTRY_POINT = "sidecar.text.hocon"
# Its constructor takes private objects: `serve` makes it.
_NO_CONSTRUCTOR = "sidecar.sdk.Server"


def _sources():
    for file in sorted(PACKAGE.rglob("*.py")):
        parts = file.relative_to(PACKAGE).with_suffix("").parts
        if "templates" not in parts:
            yield ".".join(["sidecar", *parts]).removesuffix(".__init__"), file.read_text("utf-8")


def python():
    exports = {}
    for name, source in _sources():
        if "._" not in name and re.search(r"^__all__\b", source, re.MULTILINE):
            module = import_module(name)
            found = (each for each in module.__all__ if hasattr(module, each))
            exports |= {f"{name}.{each}": getattr(module, each) for each in found}
    classes = set(filter(inspect.isclass, exports.values()))
    for name, value in exports.items():
        if inspect.isclass(value):
            yield name + _constructor(name, value)
            yield from _members(name, value)
            for base in value.__mro__[1:]:
                if base in classes or (base.__module__ == "builtins" and base not in _ROOTS):
                    yield f"{name} is a {base.__name__}"
        else:
            yield name + (_signature(value) if inspect.isroutine(value) else "")


def _ours(cls):
    return [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "sidecar"]


def _constructor(name, cls):
    if name == _NO_CONSTRUCTOR or issubclass(cls, enum.Enum) or Protocol in cls.__bases__:
        return ""
    for base, method in itertools.product(_ours(cls), ("__init__", "__new__")):
        if method in vars(base):
            return _signature(getattr(base, method), skip=1)
    return "(*args)" if issubclass(cls, Exception) else "()"


def _members(name, cls):
    members = set()
    for base in _ours(cls):
        members |= {*vars(base), *inspect.get_annotations(base), *_assigned(base)}
    for member in members:
        if member in _OPERATORS:
            yield f"{name}.{member}"
        elif not member.startswith("_"):
            held = inspect.getattr_static(cls, member, None)
            if issubclass(cls, enum.StrEnum) and member in cls.__members__:
                yield f"{name}.{member} = {cls[member].value}"
            elif isinstance(held, staticmethod | classmethod):
                yield f"{name}.{member}{_signature(getattr(cls, member))}"
            elif inspect.isfunction(inspect.unwrap(held)):
                yield f"{name}.{member}{_signature(held, skip=1)}"
            else:
                yield f"{name}.{member}"


def _assigned(cls):
    """The attributes that its constructor sets."""
    constructor = vars(cls).get("__init__")
    if not inspect.isfunction(constructor):
        return []
    return [
        each.argval for each in dis.get_instructions(constructor) if each.opname == "STORE_ATTR"
    ]


def _signature(function, skip=0):
    parameters = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in list(inspect.signature(function).parameters.values())[skip:]
    ]
    text = str(inspect.Signature(parameters)).replace("=0", "=")
    return f"{text} async" if inspect.iscoroutinefunction(function) else text


def command():
    main = import_module("sidecar.cli.main")
    group = typer.main.get_command(main.app)
    yield from _flags("flow", group)
    for name in list(group.commands):
        yield from _command(f"flow {name}", group.resolve_command(typer.Context(group), [name])[1])
    for name, file in ("sidecar", "daemon.py"), ("python -m sidecar.sdk", "sdk/__main__.py"):
        flags = re.findall(r'add_argument\(\s*"(-[\w-]+)"', (PACKAGE / file).read_text("utf-8"))
        yield from (f"{name} {flag}" for flag in flags)


def _command(name, found):
    """Its signature has what a caller must give: arguments by number, and required options."""
    arguments = [each for each in found.params if each.param_type_name == "argument"]
    words = [f"arg{n}{'' if each.required else '='}" for n, each in enumerate(arguments, 1)]
    words += ["*more" for each in arguments if each.nargs == -1]
    needed = [each.opts[0] for each in found.params if each.required and each not in arguments]
    words += ["*"] if needed and "*more" not in words else []
    yield f"{name}({', '.join(words + needed)})"
    yield from _flags(name, found)
    for word, inner in getattr(found, "commands", {}).items():
        yield from _command(f"{name} {word}", inner)


def _flags(name, found):
    for option in found.params:
        if option.param_type_name == "option":
            for flag in (*option.opts, *option.secondary_opts):
                yield f"{name} {flag}{'' if option.is_flag else ' VALUE'}"
                yield from [f"{name} {flag} repeated"] if option.multiple else []
                yield from (f"{name} {flag}={each}" for each in _choices(option))


def _choices(option):
    kind = option.type_descriptor.annotation
    if isinstance(kind, enum.EnumType):
        return [each.value for each in kind]
    return get_args(kind) if get_origin(kind) is Literal else []


def variable():
    options = import_module("sidecar.config.options")
    variables = import_module("sidecar.config.variables")
    registry = import_module("sidecar.registry.settings")
    yield from map(variables.setting_variable, options.GLOBAL_OPTIONS)
    for side, names in options.PORT_OPTIONS.items():
        yield from (variables.port_variable(side, "<port>", name) for name in names)
    yield from map(variables.property_variable, import_module("sidecar.config.properties").KNOWN)
    yield from (registry.PREFIX + name for name in registry._NAMES)
    yield variables.parameter_variable("<key>")
    yield variables.table_variable("<name>")


def metric():
    for each in import_module("sidecar.observability.metric_table").Metric:
        yield f"{each.value.name} {each.value.kind}"
        yield from (f"{each.value.name} label {label}" for label in each.value.labels)


def route():
    return import_module("sidecar.observability.pages").pages(None, None, None)


def stall():
    types = import_module("sidecar.delivery.types")
    yield from (f"fault {fault}" for fault in types.Fault)
    yield from (f"reason {reason}" for reason in types.Reason)


def blueprint():
    for place, module, table in (
        ("blueprint", "sources", "_BLUEPRINT_KEYS"),
        ("overrides", "sources", "_CONF_KEYS"),
        ("streamlet", "streamlets", "_KEYS"),
        ("streamlet resources", "containers", "_RESOURCE_KEYS"),
        ("topic", "topics", "_KEYS"),
    ):
        keys = getattr(import_module(f"sidecar.blueprint.{module}"), table)
        yield from (f"{place} {key}" for key in keys)


def _proto_files():
    files = sorted(PACKAGE.glob("protocol/generated/*_pb2.py"))
    return [import_module(f"sidecar.protocol.generated.{file.stem}").DESCRIPTOR for file in files]


def grpc():
    for file in _proto_files():
        for service in file.services_by_name.values():
            for each in service.methods:
                takes = "stream " * each.client_streaming + each.input_type.full_name
                gives = "stream " * each.server_streaming + each.output_type.full_name
                yield f"{service.full_name}/{each.name} takes {takes}, gives {gives}"


def protobuf():
    for file in _proto_files():
        yield from _protobuf(file.message_types_by_name.values(), file.enum_types_by_name.values())


def _protobuf(messages, enums):
    for kind in enums:
        yield from (f"{kind.full_name}.{value.name} = {value.number}" for value in kind.values)
    for message in messages:
        yield message.full_name
        for field in message.fields:
            named = field.message_type or field.enum_type
            kind = (
                named.full_name if named else FieldDescriptorProto.Type.Name(field.type)[5:].lower()
            )
            oneof = f" in {field.containing_oneof.name}" if field.containing_oneof else ""
            repeated = "repeated " * field.is_repeated
            yield f"{field.full_name} = {field.number} {repeated}{kind}{oneof}"
        yield from _protobuf(message.nested_types, message.enum_types)


def feature():
    constants = vars(import_module("sidecar.protocol.packed")).items()
    imported = {"KERNEL"}
    return [
        value
        for name, value in constants
        if re.fullmatch("[A-Z][A-Z_]*", name) and isinstance(value, str) and name not in imported
    ]


def _project():
    return tomllib.loads(PACKAGE.with_name("pyproject.toml").read_text("utf-8"))["project"]


def extra():
    return _project()["optional-dependencies"].keys() - {"dev"}


def program():
    yield from _project()["scripts"]
    for name, source in _sources():
        if '\nif __name__ == "__main__":' in source and name != _NO_ENTRY_POINT:
            yield f"python -m {name.removesuffix('.__main__')}"


KINDS = (
    *(blueprint, command, extra, feature, grpc, metric),
    *(program, protobuf, python, route, stall, variable),
)


def collect(*kinds):
    return {f"{kind.__name__} {line}" for kind in kinds or KINDS for line in kind()}


def listed():
    return LIST.read_text("utf-8").splitlines()


def missing(promised, present):
    """The lines that no longer hold. A signature holds while each call of it still works."""
    signatures = {line.partition("(")[0]: line for line in present if "(" in line}

    def holds(line):
        now = signatures.get(line.partition("(")[0])
        return now is not None and "(" in line and _takes_every_call(now, line)

    return sorted(line for line in promised if line not in present and not holds(line))


def _takes_every_call(new, old):
    new, old = _Signature(new), _Signature(old)
    return (
        new.positional[: len(old.positional)] == old.positional
        and new.named >= old.named
        and new.required <= old.required
        and new.open_ended >= old.open_ended
        and new.is_async == old.is_async
    )


class _Signature:
    def __init__(self, line):
        inside, _, after = line.partition("(")[2].partition(")")
        self.positional, self.named, self.required, self.open_ended = [], set(), set(), set()
        self.is_async, by_position = bool(after), True
        for word in filter(None, inside.split(", ")):
            if word == "/":
                self.named.clear()
            elif word.startswith("*"):
                by_position = False
                self.open_ended |= {word.count("*")} if word != "*" else set()
            else:
                name = word.removesuffix("=")
                self.positional += [name] if by_position else []
                self.named.add(name)
                self.required |= {name} if name == word else set()


def add():
    before, present = set(listed()), collect()
    # A signature that breaks a listed one must not be listed beside it.
    if gone := missing(before, present):
        sys.exit("\n".join(["Nothing was added. Restore these first:", *gone]))
    LIST.write_text("".join(f"{line}\n" for line in sorted(before | present)), "utf-8")
    print("\n".join([*sorted(present - before), f"{len(present - before)} added"]))


if __name__ == "__main__":
    add()
