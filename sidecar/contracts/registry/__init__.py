"""Contracts and a schema registry: publishing to it, and pulling from it."""
