"""The name of the environment variable for each thing that can be set."""

from collections.abc import Mapping
from typing import Literal

Side = Literal["inlet", "outlet"]
SIDES: tuple[Side, Side] = ("inlet", "outlet")


def spelling(name: str) -> str:
    """A port, parameter or property as it appears in a variable's name."""
    return name.upper().replace("-", "_").replace(".", "_")


def setting_variable(key: str) -> str:
    return f"FLOW_{spelling(key)}"


def port_variable(side: Side, port: str, key: str) -> str:
    return setting_variable(f"{side}.{port}.{key}")


def table_variable(table: str) -> str:
    return setting_variable(f"table.{table}.topic")


def parameter_variable(key: str) -> str:
    return setting_variable(f"param.{key}")


def property_variable(name: str, side: Side | None = None, port: str | None = None) -> str:
    """A Kafka property, for one port or for all of them."""
    if side and port:
        return port_variable(side, port, f"kafka.{name}")
    return setting_variable(f"kafka.{name}")


def as_text(value: object) -> str:
    """A HOCON value as a variable would hold it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    return str(value)


def flatten(block: Mapping[str, object]) -> dict[str, object]:
    """Nested, dotted and quoted keys all become dotted ones."""
    flat: dict[str, object] = {}
    for key, value in block.items():
        if isinstance(value, Mapping):
            flat.update({f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[key] = value
    return flat
