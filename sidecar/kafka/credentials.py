"""Where an earlier release had these."""

from sidecar.kafka.client.credentials import Credentials, CredentialsError

__all__ = ["Credentials", "CredentialsError"]
