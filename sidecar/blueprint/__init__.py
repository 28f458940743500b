"""A blueprint, its descriptors and its overrides: verified, and resolved for each sidecar."""

from sidecar.blueprint.environment import cluster_variables, sidecar_environment
from sidecar.blueprint.load import load_pipeline, load_topics
from sidecar.blueprint.model import Container, Pipeline, PortPath, SecretKey, Streamlet, Topic
from sidecar.blueprint.problems import BlueprintError, Problem

__all__ = [
    "BlueprintError",
    "Container",
    "Pipeline",
    "PortPath",
    "Problem",
    "SecretKey",
    "Streamlet",
    "Topic",
    "cluster_variables",
    "load_pipeline",
    "load_topics",
    "sidecar_environment",
]
