"""Verify a blueprint and print its Kubernetes manifests."""

import re
import sys
from typing import Annotated

import typer

from sidecar.blueprint.sources import label_problem
from sidecar.cli._support import (
    BlueprintArgument,
    ConfOption,
    DescriptorsOption,
    fail,
    verified_pipeline,
    warn,
)
from sidecar.manifests import checks, render
from sidecar.manifests.parts import Options

app = typer.Typer()


@app.command()
def generate(
    blueprint: BlueprintArgument,
    sidecar_image: Annotated[
        str, typer.Option("--sidecar-image", metavar="REF", help="The sidecar's image.")
    ],
    image: Annotated[
        list[str] | None,
        typer.Option(
            "--image",
            metavar="NAME=REF",
            help="A streamlet's name in the blueprint, and its image.",
        ),
    ] = None,
    descriptors: DescriptorsOption = None,
    conf: ConfOption = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="By default, the choice is left to kubectl."),
    ] = None,
    pod_monitor: Annotated[
        bool, typer.Option("--pod-monitor", help="Add a PodMonitor for the Prometheus operator.")
    ] = False,
    keda: Annotated[
        bool, typer.Option("--keda", help="Add a KEDA ScaledObject for each streamlet.")
    ] = False,
) -> None:
    """Verify a blueprint and print its Kubernetes manifests.

    The output is plain YAML for kubectl apply, and needs no operator.
    """
    if namespace is not None and (problem := label_problem("the namespace", namespace)):
        raise typer.BadParameter(problem, param_hint="--namespace")
    options = Options(
        images=_images(image or []),
        sidecar_image=_reference(sidecar_image, "--sidecar-image"),
        namespace=namespace,
        pod_monitor=pod_monitor,
        keda=keda,
    )
    pipeline = verified_pipeline(blueprint, descriptors, conf)
    if problems := checks.problems(pipeline, options):
        fail(problems)
    warn([f"note: {note}" for note in checks.notes(pipeline, options)])
    sys.stdout.write(render.to_yaml(render.objects(pipeline, options)))


def _images(pairs: list[str]) -> dict[str, str]:
    images: dict[str, str] = {}
    for pair in pairs:
        name, equals, reference = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"{pair!r} is not NAME=REF", param_hint="--image")
        if images.setdefault(name, _reference(reference, "--image")) != reference:
            raise typer.BadParameter(f"{name!r} is given two images", param_hint="--image")
    return images


def _reference(text: str, option: str) -> str:
    # A trailing colon is what an unset $TAG leaves.
    if not re.fullmatch(r"[A-Za-z0-9\[]([A-Za-z0-9_.:/@+\]-]*[A-Za-z0-9_.-])?", text):
        raise typer.BadParameter(f"{text!r} is not an image reference", param_hint=option)
    return text
