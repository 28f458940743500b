"""The option tables as text: `--check`, `--help`, and the tables in the manual."""

import dataclasses
import textwrap
from collections.abc import Iterable

from sidecar.config import kinds, managed, properties
from sidecar.config.options import PORT_SETTINGS, SETTINGS, SHARED, TABLE_TOPIC, Option
from sidecar.config.security import Sasl, Secret, Tls
from sidecar.config.settings import Connection, Inlet, Outlet, Settings
from sidecar.config.variables import (
    as_text,
    parameter_variable,
    setting_variable,
    spelling,
    table_variable,
)
from sidecar.descriptor import ParameterType
from sidecar.text.terminal import printable

Row = tuple[str, str, str]

_DEFAULTS = {
    field.name: field.default
    for owner in (Settings, Connection, Inlet, Outlet, Tls, Sasl)
    for field in dataclasses.fields(owner)
    if field.default is not dataclasses.MISSING
}
_HIDDEN = "(hidden)"


def describe(settings: Settings) -> str:
    """What the sidecar would run with, secrets masked."""
    own = [(setting_variable(name), text) for name, text in _shown(SETTINGS, settings)]
    if settings.descriptor:
        own.append(("descriptor", settings.descriptor.name))
    if store := settings.store:
        own += [("FLOW_CHANGELOG_TOPIC", store.changelog.topic)] if store.changelog else []
        own.append(("FLOW_STORE_DIR", str(store.directory)))
        own += [(table_variable(name), topic) for name, topic in store.tables.items()]
    sections = {"sidecar": own, "parameters": _parameters(settings)}
    ports: list[Inlet | Outlet] = [*settings.inlets, *settings.outlets]
    for port in ports:
        security = port.connection.security
        rows = _shown((*PORT_SETTINGS, *SHARED, *properties.TUNING), port, port.connection)
        rows.append((properties.PROTOCOL.name, security.protocol))
        rows += _shown(properties.TLS, security.tls) + _shown(properties.SASL, security.sasl)
        if security.sasl and security.sasl.service:
            rows.append(("tokens for", managed.NAMES[security.sasl.service]))
        sections[f"{type(port).__name__.lower()} {port.name}"] = rows
    return "\n\n".join(_section(title, rows) for title, rows in sections.items() if rows)


def _section(title: str, rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "\n".join([title, *(printable(f"  {name:{width}}  {text}") for name, text in rows)])


def _shown(options: Iterable[Option], *owners: object) -> list[tuple[str, str]]:
    rows = {}
    for option in options:
        for owner in owners:
            if option.field in rows or not hasattr(owner, option.field):
                continue
            value = getattr(owner, option.field)
            if isinstance(value, Secret):
                if value.path or option.kind is kinds.SECRET:
                    text = f"(from {value.path})" if value.path else _HIDDEN
                    rows[option.field] = (option.name, text)
            elif value not in (None, ()) or option.kind.expected.startswith("off"):
                rows[option.field] = (option.name, option.kind.show(value))
    return list(rows.values())


def _parameters(settings: Settings) -> list[tuple[str, str]]:
    """Text that was set is hidden: nothing says which parameter is a password."""
    rows = dict.fromkeys(settings.parameters, _HIDDEN)
    for parameter in settings.descriptor.parameters if settings.descriptor else ():
        if parameter.key not in settings.parameters:
            rows[parameter.key] = parameter.default
        elif parameter.type is not ParameterType.STRING:
            rows[parameter.key] = as_text(settings.parameters[parameter.key])
    return [(parameter_variable(key), text) for key, text in sorted(rows.items())]


def tables() -> dict[str, list[Row]]:
    """Each table of the manual, as rows of Markdown."""
    return {
        "settings": [_row(setting_variable(each.name), each) for each in SETTINGS],
        "shared": [_row(setting_variable(each.name), each) for each in SHARED],
        "ports": [
            *(
                _row(f"FLOW_{(each.side or '<SIDE>').upper()}_<PORT>_{spelling(each.name)}", each)
                for each in PORT_SETTINGS
            ),
            _row(table_variable("<name>"), TABLE_TOPIC),
        ],
        "tuning": [_row(each.name, each) for each in properties.TUNING],
        "tls": [_row(each.name, each) for each in (properties.PROTOCOL, *properties.TLS)],
        "sasl": [_row(each.name, each) for each in properties.SASL],
        "refused": [
            (f"`{each.name}`", each.kind.expected, f"{each.reason[0].upper()}{each.reason[1:]}.")
            for each in properties.GUARDED
        ],
    }


def _row(name: str, option: Option) -> Row:
    default = option.default
    value = _DEFAULTS.get(option.field, ())
    if not default and (value not in (None, ()) or option.kind.expected.startswith("off")):
        default = f"`{option.kind.show(value)}`"
    aliases = "".join(f" Also `{alias}`." for alias in option.aliases)
    return f"`{name}`", default, option.meaning + aliases


def help_text() -> str:
    rows = tables()
    parameter = ("FLOW_PARAM_<KEY>", "", "One of the streamlet's parameters.")
    sections = {
        "Settings, as environment variables": [*rows["settings"], parameter],
        "For every port, or for one as FLOW_<SIDE>_<PORT>_...": rows["shared"],
        "For one port. <SIDE> is INLET or OUTLET": rows["ports"],
        "Kafka properties, as FLOW_KAFKA_<PROPERTY> or FLOW_<SIDE>_<PORT>_KAFKA_<PROPERTY>": (
            rows["tuning"] + rows["tls"] + rows["sasl"]
        ),
    }
    lines = []
    for title, section in sections.items():
        lines.append(f"{title}:")
        for name, default, meaning in section:
            lines.append(f"  {name}  [{default}]" if default else f"  {name}")
            text = meaning.replace("`", "")
            lines += textwrap.wrap(text, 80, initial_indent=" " * 6, subsequent_indent=" " * 6)
        lines.append("")
    lines += [
        "In a variable's name, a port, key or property is upper case, with _ for - and .",
        "Add _FILE to read a secret from a file. Write 500ms, 30s, 5m, 512 KiB, 1 MiB.",
    ]
    return "\n".join(lines).replace("`", "")
