"""PEM and PKCS#12 stores, opened into a TLS context. Imported only when TLS is on."""

import base64
import os
import re
import secrets
import shlex
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

from sidecar.config.security import Secret, Tls

_JAVA_STORES = {b"\xfe\xed\xfe\xed": "JKS", b"\xce\xce\xce\xce": "JCEKS"}
_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END \1-----", re.DOTALL)
_DER_SEQUENCE = b"\x30"
_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}


def tls_context(tls: Tls) -> ssl.SSLContext:
    """Raises CredentialsError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = tls.verify_host_name
    context.minimum_version = _VERSIONS[min(tls.versions)]
    context.maximum_version = _VERSIONS[max(tls.versions)]
    if tls.truststore:
        # As in Java, whatever is in the store is trusted, be it a root or not.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        _, trusted = _open(tls.truststore, [tls.truststore_password], "ssl.truststore.password")
        context.load_verify_locations(cadata=_as_pem(trusted).decode())
    else:
        context.load_default_certs()
    if tls.keystore:
        _load_identity(context, tls, tls.keystore)
    return context


def _load_identity(context: ssl.SSLContext, tls: Tls, keystore: Secret) -> None:
    passwords = [tls.key_password, tls.keystore_password]
    key, chain = _open(keystore, passwords, "ssl.keystore.password")
    key = (
        key or _pem_key(keystore, passwords) or (_pem_key(tls.key, passwords) if tls.key else None)
    )
    if key is None:
        raise (tls.key or keystore).error("holds no private key; add it, or set ssl.keystore.key")
    own = next((each for each in chain if each.public_key() == key.public_key()), None)
    if own is None:
        raise keystore.error("its certificate does not belong to the private key")
    if own.not_valid_after_utc < datetime.now(UTC):
        raise keystore.error(f"its certificate expired on {own.not_valid_after_utc:%Y-%m-%d}")

    # `ssl` takes a key from a file only. It gets one under a password that is then forgotten.
    password = secrets.token_hex(32).encode()
    sealed = key.private_bytes(
        Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    with _passing_file(_as_pem([own, *(c for c in chain if c != own)]) + sealed) as path:
        try:
            context.load_cert_chain(path, password=password)
        except ssl.SSLError as error:
            raise keystore.error(f"OpenSSL refuses it ({error.reason})") from None


@contextmanager
def _passing_file(content: bytes) -> Iterator[str]:
    """In memory where the system can do that, which also suits a read-only root."""
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("identity"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name


def _open(
    store: Secret, passwords: list[Secret | None], password_property: str
) -> tuple[PrivateKeyTypes | None, list[x509.Certificate]]:
    """A store's certificates, and its key if it is PKCS#12."""
    data = store.data()
    if kind := _JAVA_STORES.get(data[:4]):
        path = store.path.absolute() if store.path else None
        source, target = (path, path.with_suffix(".p12")) if path else ("STORE", "STORE.p12")
        if source == target:
            target = f"{source}.converted"
        raise store.error(
            f"is a {kind} store, which only Java reads; convert it with: keytool -importkeystore "
            f"-srckeystore {shlex.quote(str(source))} -srcstoretype {kind} "
            f"-destkeystore {shlex.quote(str(target))} -deststoretype PKCS12"
        )
    key = None
    if _is_binary(data):
        key, certificates = _open_binary(store, data, passwords, password_property)
    else:
        certificates = _pem_certificates(store)
    if not certificates:
        raise store.error("holds no certificate, as PEM or as PKCS#12")
    return key, certificates


def _is_binary(data: bytes) -> bool:
    return data.startswith(_DER_SEQUENCE) and b"-----BEGIN " not in data


def _open_binary(
    store: Secret, data: bytes, passwords: list[Secret | None], password_property: str
) -> tuple[PrivateKeyTypes | None, list[x509.Certificate]]:
    with suppress(ValueError):
        return None, [x509.load_der_x509_certificate(data)]
    for password in _attempts(passwords):
        with suppress(ValueError, UnsupportedAlgorithm):
            key, own, others = pkcs12.load_key_and_certificates(data, password)
            return key, [own, *others] if own else others
    if tried := _origins(passwords):
        raise store.error(f"{tried} does not open it: a wrong password, or a damaged store")
    raise store.error(f"needs {password_property}, or is a damaged PKCS#12 store")


def _pem_certificates(store: Secret) -> list[x509.Certificate]:
    try:
        return [
            x509.load_der_x509_certificate(_decode(body))
            for label, body in _pem_blocks(store)
            if label == "CERTIFICATE"
        ]
    except (ValueError, x509.InvalidVersion):
        raise store.error("holds a damaged certificate") from None


def _pem_key(store: Secret, passwords: list[Secret | None]) -> PrivateKeyTypes | None:
    blocks = [block for block in _pem_blocks(store) if block[0].endswith("PRIVATE KEY")]
    if not blocks:
        return None
    label, body = blocks[0]
    for password in _attempts(passwords):
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            # OpenSSL's older encryption keeps its parameters in headers, outside the Base64.
            if "Proc-Type:" in body:
                pem = f"-----BEGIN {label}-----{body}-----END {label}-----\n"
                return serialization.load_pem_private_key(pem.encode(), password)
            return serialization.load_der_private_key(_decode(body), password)
    if "ENCRYPTED" not in label and "Proc-Type:" not in body:
        raise store.error("holds a damaged private key, or one of an unknown type")
    if tried := _origins(passwords):
        raise store.error(f"{tried} does not decrypt its key")
    raise store.error("its key is encrypted; set ssl.key.password")


def _pem_blocks(store: Secret) -> list[tuple[str, str]]:
    text = "" if _is_binary(store.data()) else store.text()
    # Through variables and properties, line breaks turn into spaces or `\n`, or vanish.
    return _PEM_BLOCK.findall(text.replace("\\r", "").replace("\\n", "\n"))


def _decode(body: str) -> bytes:
    return base64.b64decode(re.sub(r"[\s\\]", "", body), validate=True)


def _attempts(passwords: list[Secret | None]) -> list[bytes | None]:
    return [*(each.text().encode(errors="surrogateescape") for each in passwords if each), None]


def _origins(passwords: list[Secret | None]) -> str:
    return " or ".join(each.origin for each in passwords if each)


def _as_pem(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)
