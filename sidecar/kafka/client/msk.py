"""Amazon MSK's token: a signed URL, made with AWS credentials. Everything here blocks."""

import logging
import re
import time

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer
from botocore.config import Config
from botocore.credentials import CredentialProvider, Credentials
from botocore.exceptions import ClientError, NoCredentialsError
from botocore.session import Session

from sidecar.config.managed import AwsIdentity
from sidecar.config.security import CredentialsError

# One attempt, since the connection is retried and must not wait past its own deadline.
_STS = Config(connect_timeout=5, read_timeout=10, retries={"total_max_attempts": 1})

# Its warnings quote what a credential source answered.
logging.getLogger("botocore").setLevel(logging.CRITICAL)


def request_token(identity: AwsIdentity) -> tuple[str, float]:
    """The token, and how many seconds it lasts."""
    try:
        token, expiry_ms = signer.generate_auth_token_from_credentials_provider(
            identity.region, _Provider(identity)
        )
    except Exception as error:
        raise CredentialsError(f"cannot sign a token for Amazon MSK: {_cause(error)}") from None
    return token, expiry_ms / 1000 - time.time()


class _Provider(CredentialProvider):  # type: ignore[misc]
    """The signer's own way to assume a role has no external id, STS region or timeout."""

    def __init__(self, identity: AwsIdentity) -> None:
        self._identity = identity

    def load(self) -> object:
        identity = self._identity
        # A new session reads rotated files again.
        session = Session(profile=identity.profile)
        if identity.role_arn is None:
            if (found := session.get_credentials()) is None:
                raise NoCredentialsError
            # Otherwise a refresh between two reads could pair one key with another's secret.
            return found.get_frozen_credentials()
        request = {"RoleArn": identity.role_arn, "RoleSessionName": identity.session_name}
        if identity.external_id:
            request["ExternalId"] = identity.external_id
        sts = session.create_client("sts", identity.sts_region, config=_STS)
        role = sts.assume_role(**request)["Credentials"]
        return Credentials(role["AccessKeyId"], role["SecretAccessKey"], role["SessionToken"])


def _cause(error: Exception) -> str:
    """Without the exception's own text, which could hold a secret."""
    if isinstance(error, NoCredentialsError):
        return "found no AWS credentials; give the pod a role, or set AWS_PROFILE or an access key"
    if isinstance(error, ClientError):
        code = str(error.response.get("Error", {}).get("Code"))
        shown = f" ({code})" if re.fullmatch(r"[A-Za-z]{1,40}", code) else ""
        return f"AWS refused {error.operation_name}{shown}"
    return f"getting AWS credentials raised {type(error).__name__}"
