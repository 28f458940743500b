"""From the environment and `FLOW_CONFIG_DIR` to `Settings`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path

from sidecar.config import connection
from sidecar.config.conf_file import NO_BUILT_INS, read_conf_file
from sidecar.config.environment import Port, early_settings, flow_variables, read_environment
from sidecar.config.guarantee import check_guarantee
from sidecar.config.layers import Layer, Scope, Source, Values
from sidecar.config.limits import fit_inlet, fit_sizes
from sidecar.config.options import DEFAULT_CONFIG_DIR
from sidecar.config.parameters import resolve_parameters
from sidecar.config.problems import ConfigError, Report
from sidecar.config.settings import Connection, Inlet, Outlet, Settings
from sidecar.config.store import with_store
from sidecar.config.variables import SIDES, Side, port_variable, setting_variable
from sidecar.descriptor import Descriptor, DescriptorError, read_descriptor
from sidecar.text.names import did_you_mean


def load_settings(
    environ: Mapping[str, str],
    *,
    descriptor: Descriptor | None = None,
    open_secrets: bool = True,
    discovered: Descriptor | None = None,
) -> tuple[Settings, list[str]]:
    """The settings and any warnings. Raises ConfigError with every problem.

    A tool that checks an environment meant for another machine passes the descriptor, which
    leaves `FLOW_CONFIG_DIR` unread, and turns `open_secrets` off. Without a descriptor, the states,
    timers and tables are those that were `discovered`.
    """
    report = Report()
    variables = flow_variables(environ, report)
    own = early_settings(variables, report)
    file: Source | None = Source()
    from_conf = False
    if descriptor is None:
        early = Values([own], report)
        conf_path, descriptor_path = _find_files(early, report)
        if conf_path:
            file, from_conf = read_conf_file(conf_path, report), True
        if descriptor_path and file:
            descriptor = _read_descriptor(descriptor_path, early, report)
    # What an unreadable file would have set is unknown, so nothing is called missing then.
    loader = _Loader(variables, own, file or Source(), descriptor, report, complete=bool(file))
    settings = replace(loader.settings(descriptor or discovered), jvm_metrics=from_conf)
    if open_secrets:
        ports: list[Inlet | Outlet] = [*settings.inlets, *settings.outlets]
        for security in dict.fromkeys(port.connection.security for port in ports):
            connection.open_secrets(security, report)
    report.raise_problems()
    return settings, report.warnings


def load_connection(environ: Mapping[str, str], client_id: str) -> Connection:
    """For a tool with no ports: the shared brokers and Kafka properties. Raises ConfigError."""
    report = Report()
    shared = {
        name: text
        for name, text in flow_variables(environ, report).items()
        if name.startswith(("FLOW_BOOTSTRAP_SERVERS", "FLOW_KAFKA_", "FLOW_CONNECTION_CONFIG"))
    }
    scope = read_environment(shared, (), report).shared
    values = Values([*scope.block_layers(None), scope.properties, scope.settings], report)
    if not values.written("bootstrap_servers"):
        report.problem("FLOW_BOOTSTRAP_SERVERS: is required")
    result = connection.build_connection(values, client_id, report)
    connection.open_secrets(result.security, report)
    report.raise_problems()
    return result


def _find_files(early: Values, report: Report) -> tuple[Path | None, Path | None]:
    directory: Path = early.get("config_dir", Path(DEFAULT_CONFIG_DIR))
    conf, descriptor = (
        directory / name if os.path.lexists(directory / name) else None
        for name in ("streamlet.conf", "descriptor.json")
    )
    if "config_dir" in early and not (conf or descriptor):
        report.warn(f"FLOW_CONFIG_DIR: found no streamlet.conf or descriptor.json in {directory}")
    return conf, early.get("descriptor_path", descriptor)


def _read_descriptor(path: Path, early: Values, report: Report) -> Descriptor | None:
    origin = "FLOW_DESCRIPTOR" if "descriptor_path" in early else "FLOW_CONFIG_DIR"
    if path.parts[:1] == ("builtin",) and not os.path.exists(path):
        report.problem(f"{origin}: {path}: {NO_BUILT_INS}")
        return None
    try:
        return read_descriptor(path, early.get("contract_formats", frozenset({"json"})))
    except DescriptorError as error:
        for problem in error.problems:
            report.problem(f"{origin}: {problem}")
        return None


class _Loader:
    def __init__(
        self,
        variables: Mapping[str, str],
        own: Layer,
        file: Source,
        descriptor: Descriptor | None,
        report: Report,
        complete: bool,
    ) -> None:
        self._file, self._descriptor, self._report = file, descriptor, report
        self._complete = complete
        self._declared: list[Port] = []
        if descriptor:
            self._declared += [("inlet", port.name) for port in descriptor.inlets]
            self._declared += [("outlet", port.name) for port in descriptor.outlets]
        self._environment = read_environment(variables, [*self._declared, *file.ports], report)
        self._values = Values([file.shared.settings, own], report)

    def settings(self, declared: Descriptor | None) -> Settings:
        values = self._values
        for name in ("pipeline", "streamlet"):
            if not values.written(name):
                self._missing(f"{setting_variable(name)}: is required")
        fields = values.fields_of(Settings, pipeline="", streamlet="")
        if values.get("process_port"):
            fields.setdefault("process_address", f"127.0.0.1:{values.get('process_port')}")
        settings = fit_sizes(Settings(**fields, inlets=()), values, self._report)
        inlets = dict(self._ports("inlet"))
        settings = replace(
            settings,
            inlets=tuple(self._inlet(*each, settings) for each in inlets.items()),
            outlets=tuple(self._outlet(*each, settings) for each in self._ports("outlet")),
            parameters=self._parameters(),
            descriptor=self._descriptor,
        )
        tables = {name: Values([x], self._report) for name, x in self._environment.tables.items()}
        if declared is not None:
            settings = with_store(
                settings,
                declared,
                values,
                inlets=inlets,
                tables=tables,
                any_outlet=self._port_values("outlet", ""),
                report=self._report,
            )
        self._check_whole(settings)
        check_guarantee(settings, values, self._report)
        return settings

    def _missing(self, problem: str) -> None:
        if self._complete:
            self._report.problem(problem)

    def _port_values(self, side: Side, name: str) -> Values:
        """Variables beat the file, single variables beat blocks, and a port's own beat shared."""
        in_file = self._file.ports.get((side, name), Scope())
        shared, own = self._environment.shared, self._environment.ports.get((side, name), Scope())
        layers = [
            *in_file.block_layers(side),
            in_file.settings,
            *shared.block_layers(side),
            *own.block_layers(side),
            shared.properties,
            shared.settings,
            own.properties,
            own.settings,
        ]
        return Values(layers, self._report, side)

    def _ports(self, side: Side) -> list[tuple[str, Values]]:
        """Those with a topic."""
        every = {*self._declared, *self._file.ports, *self._environment.ports}
        names = sorted(name for each, name in every if each == side)
        ports = []
        for name in names:
            values = self._port_values(side, name)
            variable = port_variable(side, name, "topic")
            if values.written("topic"):
                self._check_declared(side, name, values.origin("topic"))
                ports.append((name, values))
            elif side == "inlet":
                self._missing(f"{variable}: is required, as the inlet {name} has no topic")
            elif self._complete:
                self._report.warn(f"{variable}: is not set, so the emits to {name} are discarded")
            if values.written("topic") or side == "inlet":
                self._check_brokers(values)
        if not names:
            # No port reads the shared settings, but their problems belong in this run's list.
            values = self._port_values(side, "")
            if side == "inlet" and not self._descriptor:
                self._missing("FLOW_INLET_<PORT>_TOPIC: is required, for at least one inlet")
                self._check_brokers(values)
        return ports

    def _check_brokers(self, values: Values) -> None:
        if not values.written("bootstrap_servers"):
            self._missing("FLOW_BOOTSTRAP_SERVERS: is required, unless every port names its own")

    def _check_declared(self, side: Side, name: str, origin: str) -> None:
        if self._descriptor is None or (side, name) in self._declared:
            return
        hint = did_you_mean(name, (port for each, port in self._declared if each == side))
        for other in SIDES:
            if (other, name) in self._declared:
                hint = f"; it is an {other}"
        self._report.problem(f"{origin}: {self._descriptor.name} has no {side} {name}{hint}")

    def _inlet(self, name: str, values: Values, settings: Settings) -> Inlet:
        identity = f"{settings.pipeline}.{settings.streamlet}.{name}"
        inlet = Inlet(
            **values.fields_of(Inlet, topic="", group=identity),
            name=name,
            connection=connection.build_connection(values, identity, self._report),
        )
        return fit_inlet(inlet, settings, values, self._report)

    def _outlet(self, name: str, values: Values, settings: Settings) -> Outlet:
        identity = f"{settings.pipeline}.{settings.streamlet}.{name}"
        return Outlet(
            **values.fields_of(Outlet, topic=""),
            name=name,
            connection=connection.build_connection(values, identity, self._report),
        )

    def _parameters(self) -> dict[str, object]:
        written = self._file.parameters | self._environment.parameters
        parameters = {key: value for key, (_, value) in written.items()}
        if self._descriptor:
            origins = {key: origin for key, (origin, _) in written.items()}
            try:
                resolve_parameters(self._descriptor, parameters, origins)
            except ConfigError as error:
                for problem in error.problems:
                    self._report.problem(problem)
        return parameters

    def _check_whole(self, settings: Settings) -> None:
        report = self._report
        outlets = {outlet.name for outlet in settings.outlets}
        readers: dict[object, str] = {}
        for inlet in settings.inlets:
            if inlet.name in outlets and not self._descriptor:
                variable = port_variable("outlet", inlet.name, "topic")
                report.problem(f"{variable}: {inlet.name} is already the name of an inlet")
            group = (inlet.connection.bootstrap_servers, inlet.group)
            first = readers.setdefault((group, inlet.topic), inlet.name)
            if first != inlet.name:
                report.problem(
                    f"{port_variable('inlet', inlet.name, 'group')}: the inlets {first} and "
                    f"{inlet.name} read one topic in one group, so each would miss records"
                )
        for inlet, outlet in product(settings.inlets, settings.outlets):
            if inlet.topic == outlet.topic and inlet.connection.brokers & outlet.connection.brokers:
                report.warn(
                    f"{port_variable('outlet', outlet.name, 'topic')}: the inlet {inlet.name} "
                    f"reads {inlet.topic} too, so every emit comes back as input"
                )
        local = (f"{host}:{settings.metrics_port}" for host in ("127.0.0.1", "localhost"))
        if settings.process_address in local and settings.metrics_host in (None, "127.0.0.1"):
            report.problem("FLOW_METRICS_PORT: is the streamlet's port too (FLOW_PROCESS_ADDRESS)")
        if bool(settings.pod_name) != bool(settings.pod_namespace):
            report.warn("FLOW_POD_NAME and FLOW_POD_NAMESPACE: Kubernetes events need both")
