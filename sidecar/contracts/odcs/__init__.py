"""Contracts as files of the Open Data Contract Standard, 3.x."""
