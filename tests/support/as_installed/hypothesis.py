"""Hides hypothesis, which a deployment lacks, from child processes: kio takes 0.2 s to load it."""

raise ImportError("hypothesis is hidden from the programs that the tests start")
