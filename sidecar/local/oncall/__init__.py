"""What `flow status`, `flow inspect` and `flow reset` do for whoever is on call."""
