"""Who to authenticate as right now: SASL's settings, with their files and JAAS options read."""

import pkgutil
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sidecar.config import kinds, managed
from sidecar.config.java import parse_jaas
from sidecar.config.managed import AwsIdentity, GoogleIdentity
from sidecar.config.security import CredentialsError, Sasl, Secret, Tls

_MODULES = ("PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule")
# The `oauth.` options are those of Strimzi's handler.
_JAAS_ENDPOINT = "oauth.token.endpoint.uri"
_PROVIDER = "sasl.oauthbearer.token.provider"


@dataclass(frozen=True, slots=True, repr=False)
class Password:
    username: str
    password: str


@dataclass(frozen=True, slots=True, repr=False)
class OAuthClient:
    endpoint: str
    id: str
    secret: str
    scope: str | None
    tls: Tls


TokenClient = OAuthClient | AwsIdentity | GoogleIdentity


@dataclass(frozen=True, slots=True, repr=False)
class Bearer:
    # The token itself, the client that asks for one, or None when a provider makes it.
    source: str | TokenClient | None
    extensions: dict[str, str] = field(default_factory=dict)


def read_login(sasl: Sasl) -> Password | Bearer:
    options = _jaas_options(sasl.jaas_config, sasl) if sasl.jaas_config else {}

    def need(secret: Secret | None, name: str, *jaas_names: str) -> str:
        in_jaas = next((options[key] for key in jaas_names if key in options), "")
        if not (text := secret.text() if secret else in_jaas):
            raise CredentialsError(
                f"{sasl.origin}: {sasl.mechanism} needs {name}, "
                f"or {jaas_names[0]} in sasl.jaas.config"
            )
        if re.search("[\0\ud800-\udfff]", text):
            raise CredentialsError(f"{sasl.origin}: {name} is not UTF-8 text")
        return text

    if sasl.mechanism != "OAUTHBEARER":
        if options.get("tokenauth", "").lower() == "true":
            raise CredentialsError(f"{sasl.origin}: delegation tokens are not supported")
        return Password(
            need(sasl.username, "sasl.username", "username"),
            need(sasl.password, "sasl.password", "password"),
        )

    extensions = {
        name.removeprefix("extension_"): value
        for name, value in options.items()
        if name.startswith("extension_")
    } | dict(sasl.extensions)
    if sasl.token:
        return Bearer(checked_token(sasl.token.text(), sasl.token.origin), extensions)
    if sasl.token_provider:
        return Bearer(None, extensions)
    if sasl.service and _JAAS_ENDPOINT not in options:
        return Bearer(managed.read_identity(sasl, options), extensions)
    prefix = "sasl.oauthbearer.client.credentials"
    client = OAuthClient(
        _endpoint(sasl, options),
        need(sasl.oauth_client_id, f"{prefix}.client.id", "clientId", "oauth.client.id"),
        need(
            sasl.oauth_client_secret,
            f"{prefix}.client.secret",
            "clientSecret",
            "oauth.client.secret",
        ),
        sasl.scope or options.get("scope") or options.get("oauth.scope"),
        _endpoint_tls(sasl, options),
    )
    return Bearer(client, extensions)


def check_login(sasl: Sasl) -> None:
    """Everything that can be tried without the network."""
    login = read_login(sasl)
    if isinstance(login, Password):
        return
    if sasl.token_provider:
        load_provider(sasl.token_provider)
    elif isinstance(login.source, AwsIdentity | GoogleIdentity):
        managed.check_extra(sasl)
        managed.check_identity(login.source)
    elif isinstance(login.source, OAuthClient) and login.source.tls.truststore:
        from sidecar.config.stores import tls_context

        tls_context(login.source.tls)


def checked_token(token: object, origin: str) -> str:
    if not isinstance(token, str) or not re.fullmatch(r"[\w.~+/-]+=*", token.strip(), re.ASCII):
        raise CredentialsError(f"{origin}: did not give a bearer token, alone and as text")
    return token.strip()


def load_provider(import_path: str) -> Callable[[], Any]:
    """A function, or the `token` method of an object or of a class that takes no arguments."""
    try:
        found = pkgutil.resolve_name(import_path)
        if isinstance(found, type):
            found = found()
    except (ImportError, AttributeError) as error:
        raise CredentialsError(f"{_PROVIDER}: cannot import {import_path}: {error}") from None
    except Exception as error:
        raise provider_failure(import_path, error) from None
    provider: Callable[[], Any] = getattr(found, "token", found)
    if not callable(provider):
        raise CredentialsError(f"{_PROVIDER}: {import_path} is not callable and has no token()")
    return provider


def provider_failure(import_path: str, error: Exception) -> CredentialsError:
    """Says where it failed, as the exception's own text could hold a secret."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return CredentialsError(
        f"{_PROVIDER}: {import_path} raised {type(error).__name__} "
        f"at {frame.filename}:{frame.lineno}"
    )


def _jaas_options(config: Secret, sasl: Sasl) -> dict[str, str]:
    try:
        module, options = parse_jaas(config.text())
    except ValueError as error:
        raise config.error(str(error)) from None
    name = module.rpartition(".")[2]
    if name == "IAMLoginModule":
        if sasl.service != "msk":
            raise config.error(
                "IAMLoginModule needs sasl.mechanism=AWS_MSK_IAM, and no other source of tokens"
            )
    elif name not in _MODULES:
        raise config.error(f"the login module must be one of {', '.join(_MODULES)}, IAMLoginModule")
    return options


def _endpoint(sasl: Sasl, options: dict[str, str]) -> str:
    endpoint = sasl.token_endpoint or options.get(_JAAS_ENDPOINT, "")
    try:
        if kinds.ENDPOINT.parse(endpoint).lower().startswith("http"):
            return endpoint
    except ValueError:
        pass
    raise CredentialsError(
        f"{sasl.origin}: OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url, "
        f"sasl.oauthbearer.token.file or {_PROVIDER}"
    )


def _endpoint_tls(sasl: Sasl, options: dict[str, str]) -> Tls:
    options = {name.removeprefix("oauth."): value for name, value in options.items()}
    location = options.get("ssl.truststore.location")
    if sasl.endpoint_truststore or not location:
        return Tls(truststore=sasl.endpoint_truststore)
    origin = "ssl.truststore.location in sasl.jaas.config"
    password = options.get("ssl.truststore.password")
    return Tls(
        truststore=Secret(origin, path=Path(location)),
        truststore_password=Secret(origin, password) if password else None,
    )
