"""Talking to a schema registry, and values in its wire format. Not a public interface.

Most modules need an extra, so nothing here imports them.
"""
