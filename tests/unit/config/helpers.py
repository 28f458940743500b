import pytest

from sidecar.config import ConfigError, load_settings
from sidecar.descriptor import Contract, Descriptor, Parameter, ParameterType, Port, fingerprint

BASE = {
    "PIPELINE": "shop",
    "STREAMLET": "router",
    "BOOTSTRAP_SERVERS": "kafka:9092",
    "INLET_IN_TOPIC": "carts",
    "OUTLET_OUT_TOPIC": "valid",
}
CONTRACT = Contract("json", "cart.v1", fingerprint("cart.v1"))
DESCRIPTOR = Descriptor(
    name="cart-router",
    inlets=(Port("in", CONTRACT),),
    outlets=(Port("out", CONTRACT),),
    parameters=(
        Parameter("api-key", ParameterType.STRING, "none", ""),
        Parameter("max-total", ParameterType.INTEGER, "100", ""),
    ),
)


def environment(base=BASE, **variables):
    """Names lack their `FLOW_`, and None unsets one."""
    return {f"FLOW_{k}": str(v) for k, v in (base | variables).items() if v is not None}


def load(base=BASE, descriptor=None, **variables):
    return load_settings(environment(base, **variables), descriptor=descriptor)


def settings(**variables):
    loaded, warnings = load(**variables)
    assert warnings == []
    return loaded


def warning(**variables):
    (only,) = load(**variables)[1]
    return only


def problems(**variables):
    with pytest.raises(ConfigError) as raised:
        load(**variables)
    return raised.value.problems


def problem(**variables):
    (only,) = problems(**variables)
    return only
