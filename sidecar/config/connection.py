"""One port's brokers and security, from its Kafka properties."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sidecar.config.layers import Values
from sidecar.config.login import check_login
from sidecar.config.managed import region_of, service_of
from sidecar.config.options import Option
from sidecar.config.problems import Report
from sidecar.config.properties import SASL, TLS
from sidecar.config.security import CredentialsError, Sasl, Secret, Security, Service, Tls
from sidecar.config.settings import Connection

_TOKEN_SOURCES = ("token", "token_provider", "token_endpoint")
_HANDLERS = ("login_handler", "client_handler")
_ALSO_IN_JAAS = ("username", "password", "oauth_client_id", "oauth_client_secret", "scope")


def build_connection(values: Values, client_id: str, report: Report) -> Connection:
    protocol = values.get("security_protocol", "PLAINTEXT")
    tls = sasl = None
    if protocol.endswith("SSL"):
        tls = _tls(values, report)
    else:
        _warn_unused(TLS, values, report)
    if protocol.startswith("SASL"):
        sasl = _sasl(values, report)
    else:
        _warn_unused(SASL, values, report)
    fields = values.fields_of(Connection, bootstrap_servers=(), client_id=client_id)
    return Connection(**fields, security=Security(tls=tls, sasl=sasl))


def open_secrets(security: Security, report: Report) -> None:
    """Read every store and secret once, so that a bad one stops the start rather than stalls it."""
    try:
        if security.tls:
            from sidecar.config.stores import tls_context

            tls_context(security.tls)
    except CredentialsError as error:
        report.problem(str(error))
    try:
        if security.sasl:
            check_login(security.sasl)
    except CredentialsError as error:
        report.problem(str(error))


def _warn_unused(options: tuple[Option, ...], values: Values, report: Report) -> None:
    if values.written("security_protocol") and "security_protocol" not in values:
        return
    protocol = values.get("security_protocol", "PLAINTEXT")
    for option in options:
        # A port that sets its own protocol means to leave the shared secrets unused.
        if option.field in values and values.rank(option.field) >= values.rank("security_protocol"):
            origin = values.origin(option.field)
            report.warn(f"{origin}: has no effect while security.protocol is {protocol}")


def _tls(values: Values, report: Report) -> Tls:
    tls = Tls(**values.fields_of(Tls))
    if tls.key and not tls.keystore:
        report.problem(f"{tls.key.origin}: a key needs ssl.keystore.certificate.chain as well")
    if not tls.verify_host_name:
        report.warn(
            f"{values.origin('verify_host_name')}: host names are not checked, so any holder of a "
            "trusted certificate can pose as a broker"
        )
    return tls


def _sasl(values: Values, report: Report) -> Sasl | None:
    if "mechanism" not in values:
        if not values.written("mechanism"):
            report.problem(
                f"{values.origin('security_protocol')}: SASL needs sasl.mechanism "
                "(FLOW_KAFKA_SASL_MECHANISM)"
            )
        return None
    fields = values.fields_of(Sasl)
    # A port's own authentication replaces the shared one, rather than mixing with it.
    for name in _ALSO_IN_JAAS:
        if values.rank(name) < values.rank("jaas_config"):
            fields.pop(name, None)
    sources = [name for name in _TOKEN_SOURCES if values.written(name)]
    if fields["mechanism"] == "AWS_MSK_IAM":
        # MSK takes the same signature over OAUTHBEARER, on the same port.
        fields["mechanism"] = "OAUTHBEARER"
        sources.append("mechanism")
    nearest = max(map(values.rank, sources), default=-1)
    for name in list(sources):
        if values.rank(name) < nearest:
            sources.remove(name)
            if name in _TOKEN_SOURCES:
                fields.pop(name, None)
    if len(sources) > 1:
        origins = " and ".join(map(values.origin, sources))
        report.problem(f"{origins}: a token comes from one place; keep one")
    if not all(name in values for name in sources):
        return None

    sasl = Sasl(**fields, origin=values.origin("mechanism"))
    if service := _service(values, sources, report):
        hosts = (host for host, _ in values.get("bootstrap_servers", ()))
        region = region_of(hosts) if service == "msk" else None
        return replace(sasl, service=service, aws_region=region)
    if sasl.token_endpoint:
        url, origin = urlsplit(sasl.token_endpoint), values.origin("token_endpoint")
        if url.scheme == "file":
            token = Secret(origin, path=Path(unquote(url.path)))
            return replace(sasl, token_endpoint=None, token=token)
        if url.scheme == "http" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
            report.warn(f"{origin}: the client secret is sent unencrypted; use https")
    return sasl


def _service(values: Values, sources: list[str], report: Report) -> Service | None:
    """The managed service that makes the tokens. A callback handler yields to any other source."""
    handlers = {name: service_of(values.get(name)) for name in _HANDLERS if name in values}
    mechanism = values.get("mechanism")
    if mechanism == "OAUTHBEARER" and not sources:
        if not handlers:
            return None
        winner = max(handlers, key=values.rank)
        service = handlers[winner]
    elif mechanism in ("OAUTHBEARER", "AWS_MSK_IAM"):
        winner = sources[-1]
        service = "msk" if winner == "mechanism" else None
    else:
        winner, service = "mechanism", None
    for name, other in handlers.items():
        if other == service or values.rank(name) < values.rank(winner):
            continue
        if service:
            report.problem(
                f"{values.origin(name)} and {values.origin(winner)}: are for different services; "
                "keep one"
            )
        else:
            report.warn(
                f"{values.origin(name)}: has no effect, and nor have its JAAS options, "
                f"as {values.origin(winner)} says how to authenticate"
            )
    return service
