"""The environment and `streamlet.conf`, read into frozen settings."""
