"""The `flow` command. `flow NAME` is the module NAME of this package."""
