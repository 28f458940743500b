"""A verified pipeline as plain Kubernetes objects, and the two small programs that they run.

Nothing is imported here, so that those programs start with only what they need.
"""
