"""Talking to a schema registry, and Avro values in its wire format. Not a public interface.

`client`, `apicurio`, `avro` and `schemas` need the avro extra, so nothing here imports them.
"""
