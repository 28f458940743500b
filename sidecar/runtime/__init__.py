"""Runs the delivery machine against two small interfaces: the log and the streamlet."""
