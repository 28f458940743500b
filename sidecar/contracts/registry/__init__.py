"""Contracts and a schema registry: publishing to it, pulling from it, and reading by it."""
