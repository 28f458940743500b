"""What `--conf` files say about one streamlet."""

import shlex
from collections.abc import Mapping
from dataclasses import replace

from sidecar.blueprint.block import Block
from sidecar.blueprint.changelogs import read_changelog
from sidecar.blueprint.clients import read_sidecar_settings
from sidecar.blueprint.containers import read_container
from sidecar.blueprint.model import Streamlet, Topic
from sidecar.blueprint.problems import Place
from sidecar.blueprint.sources import Sources
from sidecar.blueprint.spelling import Names
from sidecar.descriptor import Descriptor

_KEYS = (
    "replicas",
    "config",
    "sidecar",
    "command",
    "directory",
    "env",
    "secrets",
    "resources",
    "autoscale",
    "changelog",
)


def read_streamlet(
    name: str,
    descriptor: Descriptor | None,
    bound: Mapping[str, str],
    topics: Mapping[str, Topic],
    sources: Sources,
) -> Streamlet | None:
    """Without a descriptor there is no result, but all that needs none is still checked."""
    block, guarantee = sources.streamlets[name], sources.guarantee
    sections = "config", "sidecar", "autoscale", "changelog"
    config, sidecar, autoscale, changelog = map(block.block, sections)
    replicas, directory = block.count("replicas", least=0), block.text("directory")
    inherited = {"FLOW_GUARANTEE": guarantee} if guarantee else {}
    streamlet = Streamlet(
        name=name,
        descriptor=descriptor or Descriptor(name),
        topics=bound,
        replicas=1 if replicas is None else replicas,
        parameters=_parameters(name, block.place, descriptor, config) if descriptor else {},
        command=_command(block),
        directory=(
            block.where("directory").file.parent / directory
            if directory
            else block.place.file.parent
        ),
        container=read_container(block),
        sidecar_container=read_container(sidecar),
        sidecar_settings=inherited | read_sidecar_settings(sidecar, descriptor),
        max_replicas=autoscale.count("max-replicas", least=1),
        target_lag=autoscale.count("target-lag", least=1),
        keda_authentication=autoscale.text("authentication"),
    )
    if streamlet.max_replicas is not None and streamlet.max_replicas < streamlet.replicas:
        autoscale.refuse("max-replicas", f"is less than replicas, which is {streamlet.replicas}")
    autoscale.refuse_the_rest(("max-replicas", "target-lag", "authentication"))
    block.refuse_the_rest(_KEYS)
    if descriptor is None:
        return None
    found = read_changelog(sources.name, streamlet, topics, changelog)
    return replace(streamlet, changelog=found) if found else streamlet


def _parameters(
    name: str, place: Place, descriptor: Descriptor, config: Block
) -> dict[str, str | int | float | bool]:
    values = {}
    for parameter in descriptor.parameters:
        value = config.take(parameter.key)
        if value is not None:
            try:
                values[parameter.key] = parameter.parse(value)
            except ValueError as error:
                config.refuse(parameter.key, str(error))
        elif parameter.required:
            config.report.refuse(
                place,
                f"the parameter {parameter.key!r} has no default; "
                f"set flow.streamlets.{name}.config.{parameter.key} in a --conf file",
            )
    declared = Names([parameter.key for parameter in descriptor.parameters])
    for key in config.names():
        config.refuse(key, f"{descriptor.name!r} has no parameter {key!r}{declared.hint(key)}")
    return values


def _command(block: Block) -> tuple[str, ...] | None:
    if block.is_list("command"):
        words = block.texts("command")
    else:
        text = block.text("command")
        try:
            words = None if text is None else shlex.split(text)
        except ValueError:
            block.refuse("command", "has a quote that is not closed, or ends in a backslash")
            return None
    if words == []:
        block.refuse("command", "is empty")
    return tuple(words) if words else None
