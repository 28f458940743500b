"""A verified pipeline as plain Kubernetes objects.

Nothing is imported here, so that `probe_relay`, which runs in pods, stays small.
"""
