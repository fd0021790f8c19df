"""Certificates and keys. All are ECDSA P-256, the quickest curve that Flower accepts."""

import hashlib
import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import cast

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_NAME = "fedtab CA"
CA_DAYS = 3650
SERVER_DAYS = 825


@dataclass(frozen=True)
class Pair:
    """A private key, and its certificate or public key, as they are stored."""

    private: bytes
    public: bytes


def make_site_key() -> Pair:
    """In OpenSSH's format, which is what a SuperNode reads."""
    key = ec.generate_private_key(ec.SECP256R1())
    return Pair(
        key.private_bytes(ser.Encoding.PEM, ser.PrivateFormat.OpenSSH, ser.NoEncryption()),
        key.public_key().public_bytes(ser.Encoding.OpenSSH, ser.PublicFormat.OpenSSH) + b"\n",
    )


def plain_public_key(stored: bytes) -> bytes | None:
    """A site's public key without its comment, or None if Flower wouldn't accept it."""
    try:
        key = ser.load_ssh_public_key(stored.strip())
    except (ValueError, UnsupportedAlgorithm):
        return None
    if not isinstance(key, ec.EllipticCurvePublicKey) or stored.lstrip().startswith(b"sk-"):
        return None
    return key.public_bytes(ser.Encoding.OpenSSH, ser.PublicFormat.OpenSSH) + b"\n"


def fingerprint(public: bytes) -> str:
    """Short enough to compare by telephone. `sha256sum` of the file begins with the same."""
    return hashlib.sha256(public).hexdigest()[:32]


def expiry(certificate: bytes) -> datetime:
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc


def make_ca() -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"{CA_NAME} {x509.random_serial_number():x}"[:22])
    certificate = (
        _builder(name, name, key, CA_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
    )
    return _pair(key, certificate.sign(key, hashes.SHA256()))


def make_server_certificate(ca: Pair, hosts: Iterable[str], days: int = SERVER_DAYS) -> Pair:
    """For the given DNS names and IP addresses, and always for loopback."""
    ca_key = cast(ec.EllipticCurvePrivateKey, ser.load_pem_private_key(ca.private, None))
    issuer = x509.load_pem_x509_certificate(ca.public).subject
    key = ec.generate_private_key(ec.SECP256R1())
    names = [_host(host) for host in dict.fromkeys([*hosts, "localhost", "127.0.0.1"])]
    authority = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    certificate = (
        _builder(_name("fedtab coordinator"), issuer, key, days)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(authority, critical=False)
    )
    return _pair(key, certificate.sign(ca_key, hashes.SHA256()))


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # Some site's clock will be behind.
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pair(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> Pair:
    return Pair(
        key.private_bytes(ser.Encoding.PEM, ser.PrivateFormat.PKCS8, ser.NoEncryption()),
        certificate.public_bytes(ser.Encoding.PEM),
    )
