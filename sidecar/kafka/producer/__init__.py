"""Writing to a topic, in order and once. Start at `producer`."""
