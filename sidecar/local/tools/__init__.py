"""The parts of the commands that talk to Kafka: `flow send`, `flow tail` and `flow topics`."""
