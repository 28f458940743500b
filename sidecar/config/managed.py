"""Amazon MSK's and Google Managed Kafka's own authentication: what a token is made from."""

import importlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sidecar.config.security import CredentialsError, Sasl, Secret, Service

# The Java callback handlers that the sidecar stands in for.
HANDLERS: dict[str, Service] = {
    "IAMClientCallbackHandler": "msk",
    "IAMOAuthBearerLoginCallbackHandler": "msk",
    "GcpLoginCallbackHandler": "gcp",
}
NAMES: dict[Service, str] = {"msk": "Amazon MSK", "gcp": "Google Managed Kafka"}

_LIBRARIES = {
    "msk": ("aws_msk_iam_sasl_signer.MSKAuthTokenProvider",),
    "gcp": ("google.auth", "google.auth.transport.requests"),
}
_ROLE_OPTIONS = ("awsRoleSessionName", "awsRoleExternalId", "awsStsRegion")
_JAAS_OPTIONS = {"msk": ("awsProfileName", "awsRoleArn", *_ROLE_OPTIONS), "gcp": ()}
_REGION = r"[a-z]{2,}(?:-[a-z]+)+-[0-9]+"
_MSK_HOST = re.compile(rf".+\.({_REGION})\.(?:amazonaws\.com(?:\.cn)?|api\.aws|on\.aws)\.?")


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class AwsIdentity:
    """With neither a profile nor a role, AWS's default credential chain."""

    region: str
    profile: str | None
    role_arn: str | None
    session_name: str
    external_id: str | None
    sts_region: str


@dataclass(frozen=True, slots=True)
class GoogleIdentity:
    """Application Default Credentials."""

    # For credentials that do not say whose they are.
    principal: str | None


def service_of(handler: str) -> Service | None:
    return HANDLERS.get(handler.strip().rpartition(".")[2])


def region_of(hosts: Iterable[str]) -> str | None:
    found = (_MSK_HOST.fullmatch(host.lower()) for host in hosts)
    return next((each[1] for each in found if each), None)


def aws_region(sasl: Sasl) -> str:
    """The host name wins, since the variables say where we run and not where the cluster is."""
    region = sasl.aws_region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region or not re.fullmatch(_REGION, region):
        raise CredentialsError(
            f"{sasl.origin}: the brokers' host names have no AWS region in them, so set "
            "AWS_REGION to the cluster's, such as eu-west-1"
        )
    return region


def read_identity(sasl: Sasl, options: dict[str, str]) -> AwsIdentity | GoogleIdentity:
    """`options` are those of the JAAS login module."""
    assert sasl.service
    if sasl.jaas_config:
        _check_options(sasl.service, sasl.jaas_config, options)
    if sasl.service == "gcp":
        return GoogleIdentity(os.environ.get("GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL"))
    region = aws_region(sasl)
    return AwsIdentity(
        region=region,
        profile=options.get("awsProfileName"),
        role_arn=options.get("awsRoleArn"),
        session_name=options.get("awsRoleSessionName", "streamlet-sidecar"),
        external_id=options.get("awsRoleExternalId"),
        sts_region=options.get("awsStsRegion", region),
    )


def _check_options(service: Service, config: Secret, options: dict[str, str]) -> None:
    # To ignore an option could be to authenticate as someone other than who was meant.
    supported = _JAAS_OPTIONS[service]
    for name, value in options.items():
        if name not in supported and not name.startswith("extension_"):
            # A stranger name may be part of a secret that lost its quotes.
            shown = name if re.fullmatch(r"[a-z][A-Za-z.]{1,30}", name) else "an option"
            raise config.error(
                f"{shown} is not supported for {NAMES[service]}, "
                f"which takes {', '.join(supported) or 'no options'}"
            )
        if name in supported and not value:
            raise config.error(f"{name} is empty")
        if name in _ROLE_OPTIONS and "awsRoleArn" not in options:
            raise config.error(f"{name} needs awsRoleArn")
    if "awsProfileName" in options and "awsRoleArn" in options:
        raise config.error(
            "keep one of awsProfileName and awsRoleArn; to assume the role with a profile's "
            "credentials, name the profile in AWS_PROFILE"
        )


def check_extra(sasl: Sasl) -> None:
    assert sasl.service
    try:
        for module in _LIBRARIES[sasl.service]:
            importlib.import_module(module)
    except ImportError:
        extra = sasl.service
        raise CredentialsError(
            f"{sasl.origin}: {NAMES[extra]} needs the {extra} extra: in the checkout, run "
            f"pip install '.[{extra}]', or build the image with --build-arg EXTRAS=otel,{extra}"
        ) from None


def check_identity(identity: AwsIdentity | GoogleIdentity) -> None:
    """Only the files that were named: a search for credentials would ask a metadata server."""
    if isinstance(identity, AwsIdentity):
        _check_profile(identity.profile)
    elif path := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        file = Secret("GOOGLE_APPLICATION_CREDENTIALS", path=Path(path))
        try:
            json.loads(file.text())["type"]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise file.error("is not a JSON file of Google credentials") from None


def _check_profile(profile: str | None) -> None:
    from botocore.exceptions import BotoCoreError, ProfileNotFound
    from botocore.session import Session

    origin = "awsProfileName in sasl.jaas.config" if profile else "AWS_PROFILE"
    try:
        Session(profile=profile).get_scoped_config()
    except ProfileNotFound:
        raise CredentialsError(
            f"{origin}: no such profile is in AWS's config or credentials file"
        ) from None
    except BotoCoreError:
        raise CredentialsError("AWS's config or credentials file cannot be parsed") from None
