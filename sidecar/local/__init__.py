"""A whole pipeline on one machine: local Kafka, the runner, the demo and the project template."""
