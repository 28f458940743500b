"""`streamlet.conf`, as ankka-flow's operator renders it."""

from pathlib import Path

from sidecar.config import kinds
from sidecar.config.layers import Given, Scope, Source, add, add_property, check_port_name
from sidecar.config.options import GLOBAL_OPTIONS, PORT_OPTIONS
from sidecar.config.problems import Report
from sidecar.config.variables import Side, as_text, flatten, spelling
from sidecar.text.files import UnreadableFile
from sidecar.text.names import did_you_mean

SECTIONS: dict[str, Side] = {"inlets": "inlet", "outlets": "outlet"}
NO_BUILT_INS = "built-in stages, such as the graph sink, are not supported; run one as a streamlet"

# Streamlets deployed with this file were sized for the JVM sidecar's default.
_JVM_BATCH = Given(GLOBAL_OPTIONS["BATCH_MAX_RECORDS"], "streamlet.conf", "100")


def read_conf_file(path: Path, report: Report) -> Source | None:
    """None when the file cannot be used at all."""
    from sidecar.text.hocon import read_hocon

    try:
        entries = flatten(read_hocon(path))
    except UnreadableFile as error:
        report.problem(str(error))
        return None
    if not entries:
        report.warn(f"{path}: is empty")
    source = Source()
    for key, value in entries.items():
        origin = f"{path}: {key}"
        if value is None:
            continue
        match key.split(".", 3):
            case ["flow", "stage", *_]:
                report.problem(f"{path}: flow.stage: {NO_BUILT_INS}")
                return None
            case ["flow", "pipeline" | "streamlet" as name]:
                entry = Given(GLOBAL_OPTIONS[spelling(name)], origin, as_text(value))
                add(source.shared.settings, entry, report)
            case ["flow", "config", first, *rest]:
                source.parameters[".".join((first, *rest))] = (origin, value)
            case ["flow", "inlets" | "outlets" as section, port, rest]:
                if check_port_name(port, f"{path}: flow.{section}.{port}", report):
                    side = SECTIONS[section]
                    _read_port_key(source.port(side, port), side, rest, value, origin, report)
            case ["flow"] | ["flow", "config"] | ["flow", "inlets" | "outlets", *_]:
                report.problem(f"{origin}: must be a block in braces")
            case parts:
                names = (f"flow.{name}" for name in ("pipeline", "streamlet", "config", *SECTIONS))
                start = ".".join(parts[:2])
                report.warn(f"{path}: {start}: is ignored{did_you_mean(start, names)}")
    for (side, _), scope in source.ports.items():
        if side == "inlet":
            weakest = scope.blocks.setdefault("connection_config", {})
            weakest.setdefault(_JVM_BATCH.option.field, _JVM_BATCH)
    return source


def _read_port_key(
    scope: Scope, side: Side, key: str, value: object, origin: str, report: Report
) -> None:
    options = PORT_OPTIONS[side]
    head, _, name = key.partition(".")
    block = options.get(spelling(head))
    if block and block.kind is kinds.PROPERTIES:
        if not name:
            report.problem(f"{origin}: must be a block in braces")
            return
        layer = scope.blocks.setdefault(block.field, {})
        add_property(layer, name, as_text(value), origin, block.side, report)
    elif option := options.get(spelling(key)):
        add(scope.settings, Given(option, origin, as_text(value)), report)
    else:
        hint = did_you_mean(key, (option.name for option in options.values()))
        report.warn(f"{origin}: is ignored{hint}")
