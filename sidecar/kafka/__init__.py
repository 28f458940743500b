"""A Kafka client, and `log`, which adapts it to the runtime.

The client knows topics and partitions, and nothing of ports or of delivery. aiokafka opens and
authenticates its connections, and kio reads and writes its messages.
"""
