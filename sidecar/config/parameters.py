"""The streamlet's parameters, typed by its descriptor."""

from collections.abc import Mapping

from sidecar.config.problems import Report
from sidecar.config.variables import parameter_variable
from sidecar.descriptor import Descriptor
from sidecar.text.names import did_you_mean


def resolve_parameters(
    descriptor: Descriptor,
    parameters: Mapping[str, object],
    origins: Mapping[str, str] | None = None,
) -> dict[str, str | int | float | bool]:
    """Every declared parameter and no other, as `config_json` holds them. Raises ConfigError."""

    def origin(key: str) -> str:
        return (origins or {}).get(key) or parameter_variable(key)

    report = Report()
    declared = {parameter.key: parameter for parameter in descriptor.parameters}
    for key in parameters:
        if key not in declared:
            hint = did_you_mean(key, declared)
            report.problem(f"{origin(key)}: {descriptor.name} has no parameter {key}{hint}")
    resolved = {}
    for key, parameter in declared.items():
        if parameter.required and key not in parameters:
            report.problem(f"{origin(key)}: is required, as the parameter {key} has no default")
            continue
        try:
            resolved[key] = parameter.parse(parameters.get(key, parameter.default))
        except ValueError as error:
            report.problem(f"{origin(key)}: {error}")
    report.raise_problems()
    return resolved
