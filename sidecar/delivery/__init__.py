"""The delivery promises as a state machine, with no I/O, clock or logging. Start at `machine`."""
