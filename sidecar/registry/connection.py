"""Opening confluent-kafka's registry client, and putting its failures into plain words."""

import base64
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import httpx2
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from sidecar.registry.errors import NotFound, Refused, RegistryError
from sidecar.registry.settings import PREFIX, RegistrySettings
from sidecar.text.units import format_duration

_REASON_MAX_LENGTH = 2000
_TLS_FILES = {
    "CA_FILE": "ssl.ca.location",
    "CERTIFICATE_FILE": "ssl.certificate.location",
    "KEY_FILE": "ssl.key.location",
}


@contextmanager
def connect(settings: RegistrySettings, purpose: str) -> Iterator[SchemaRegistryClient]:
    """A new client. Requests are rare, and this way each reads rotated secrets and certificates.

    Whatever goes wrong in the block is a RegistryError. `purpose` reads on from "cannot".
    """
    secrets = {name: settings.secret(name) for name in ("PASSWORD", "TOKEN", "KEY_PASSWORD")}
    lead = f"cannot {purpose}: the registry at {settings.url}"
    with closing(_client(settings, secrets)) as client:
        try:
            yield client
        except SchemaRegistryError as error:
            raise _refusal(lead, error, _spellings(settings, secrets)) from None
        except httpx2.TimeoutException:
            waited = format_duration(settings.timeout)
            raise RegistryError(f"{lead} did not answer within {waited}") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            cause = _masked(str(error) or type(error).__name__, _spellings(settings, secrets))
            hint = f"; is {PREFIX}CA_FILE right?" if "CERTIFICATE_VERIFY" in cause else ""
            raise RegistryError(f"{lead} cannot be reached: {cause}{hint}") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise RegistryError(f"{lead} does not answer as a schema registry does") from None


def _client(settings: RegistrySettings, secrets: dict[str, str | None]) -> SchemaRegistryClient:
    given = settings.variables
    # The sidecar delivers a failed batch again, and a person can run a command again.
    conf: dict[str, Any] = {"url": settings.url, "timeout": settings.timeout, "max.retries": 0}
    if settings.url.startswith("http://"):
        # No redirect is followed, so no TLS is spoken, and loading the authorities is slow.
        conf["ssl.ca.location"] = False
    conf |= {key: given[name] for name, key in _TLS_FILES.items() if name in given}
    if "CERTIFICATE_FILE" in given:
        # Given no password at all, OpenSSL would ask for one on the terminal.
        conf["ssl.key.password"] = secrets["KEY_PASSWORD"] or ""
    if secrets["PASSWORD"]:
        conf["basic.auth.user.info"] = f"{given['USERNAME']}:{secrets['PASSWORD']}"
    if secrets["TOKEN"]:
        fields = {
            "bearer.auth.token": secrets["TOKEN"],
            "bearer.auth.logical.cluster": given.get("CLUSTER", ""),
        }
        if "IDENTITY_POOL" in given:
            fields["bearer.auth.identity.pool.id"] = given["IDENTITY_POOL"]
        conf |= {
            "bearer.auth.credentials.source": "CUSTOM",
            "bearer.auth.custom.provider.function": dict,
            "bearer.auth.custom.provider.config": fields,
        }
    try:
        return SchemaRegistryClient(conf)
    except OSError as error:
        files = " or ".join(PREFIX + name for name in _TLS_FILES if name in given)
        cause = error.strerror
        if isinstance(error, ssl.SSLError):
            cause = "not PEM, a key that does not match, or a wrong key password"
        raise RegistryError(f"cannot use {files or 'the trusted certificates'}: {cause}") from None
    except ValueError:
        raise RegistryError(f"a {PREFIX} or proxy variable holds what HTTP cannot send") from None


def _refusal(lead: str, error: SchemaRegistryError, secrets: list[str]) -> RegistryError:
    status = error.http_status_code
    # For an answer that is not the API's JSON, the client's message is a dump of the page.
    understood = error.error_code not in (None, SchemaRegistryError.UNKNOWN)
    said = error.error_message if error.error_code != SchemaRegistryError.UNKNOWN else None
    reason = " ".join(_masked(str(said or ""), secrets).split())[:_REASON_MAX_LENGTH]
    text = f"{lead} answered {status}{f': {reason}' if reason else ''}"
    if status in (401, 403):
        return Refused(f"{text}; check {PREFIX}USERNAME and {PREFIX}PASSWORD, or {PREFIX}TOKEN")
    # The API's own codes have five digits. A bare 404 is for a path that is not there.
    if status == 404 and understood and error.error_code != 404:
        return NotFound(text)
    if status in (404, 405) or 300 <= status < 400:
        return Refused(f"{text}; is that the API's URL? Apicurio's ends in /apis/ccompat/v6 or v7")
    return Refused(text) if status < 500 else RegistryError(text)


def _spellings(settings: RegistrySettings, secrets: dict[str, str | None]) -> list[str]:
    """The forms in which a server might quote a secret back."""
    found = [secret for secret in secrets.values() if secret]
    if password := secrets["PASSWORD"]:
        pair = f"{settings.variables['USERNAME']}:{password}".encode(errors="replace")
        found.insert(0, base64.b64encode(pair).decode())
    return found


def _masked(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "***")
    return text
