"""A certificate authority that lasts for one test."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs12

LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))


def _encryption(password):
    if password is None:
        return serialization.NoEncryption()
    return serialization.BestAvailableEncryption(password.encode())


class Identity:
    """A key and its certificate. Without an issuer it is an authority."""

    def __init__(self, name, issuer=None, host=LOOPBACK, days=2):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        signer, now = issuer or self, datetime.now(UTC)
        self.certificate = (
            x509.CertificateBuilder()
            .subject_name(self.name)
            .issuer_name(signer.name)
            .public_key(self.key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=10))
            .not_valid_after(now + timedelta(days=days))
            .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), True)
            .add_extension(x509.SubjectAlternativeName([host]), False)
            .sign(signer.key, hashes.SHA256())
        )
        self.pem = self.certificate.public_bytes(Encoding.PEM).decode()

    def key_pem(self, password=None, form=PrivateFormat.PKCS8):
        return self.key.private_bytes(Encoding.PEM, form, _encryption(password)).decode()

    def keystore(self, password):
        return pkcs12.serialize_key_and_certificates(
            b"identity", self.key, self.certificate, None, _encryption(password)
        )

    def truststore(self, password):
        entry = pkcs12.PKCS12Certificate(self.certificate, b"authority")
        return pkcs12.serialize_java_truststore([entry], _encryption(password))


def save(path, content):
    """Replace the file in one step, as a rotation does, and give its path as text."""
    staged = path.with_name(f"{path.name}.new")
    staged.write_bytes(content.encode() if isinstance(content, str) else content)
    staged.replace(path)
    return str(path)
