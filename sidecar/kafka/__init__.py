"""The log, on Apache Kafka. Start at `log`.

It uses aiokafka's connections, authentication, request types and assignor, and not its consumer
or producer. Those keep positions, buffers and retries of their own, each a second opinion on
something that the delivery machine must decide alone.
"""
