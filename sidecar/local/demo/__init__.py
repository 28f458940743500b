"""`flow demo`: a pipeline that stalls on a bad record, is fixed, and loses nothing."""

from sidecar.local.demo.story import run_demo

__all__ = ["run_demo"]
