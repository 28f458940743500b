"""`flow conform`: the daemon's own conversation, with no Kafka, held to the protocol's rules."""
