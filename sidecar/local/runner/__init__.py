"""Running a whole pipeline as processes on this machine."""

from sidecar.local.runner.runner import Runner, check_commands, labels, prepare_topics
from sidecar.local.runner.screen import Screen

__all__ = ["Runner", "Screen", "check_commands", "labels", "prepare_topics"]
