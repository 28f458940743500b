"""Reading a topic as a member of a group. Start at `consumer`."""
