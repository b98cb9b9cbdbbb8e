"""Time-stamp tokens of RFC 3161. A token here is the authority's whole reply."""

from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from rfc3161_client import (
    HashAlgorithm,
    PKIStatus,
    TimeStampRequest,
    TimestampRequestBuilder,
    TimeStampResponse,
    VerificationError,
    VerifierBuilder,
    decode_timestamp_response,
)

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.evidence.parsing import read_small
from gnnguard_audit.registration.token_signature import HASHES, hashed, is_intact

LARGEST, LARGEST_ROOTS = 100_000, 5_000_000
DATE = "%Y-%m-%d %H:%M:%S UTC"


class TokenError(Exception):
    """Its text says what is wrong, and follows the words "the token" or "the reply"."""


@dataclass(frozen=True)
class Stamp:
    date: str
    authority: str  # as the token names it. Only a root can confirm that


def request_for(message: bytes, nonce: bool) -> TimeStampRequest:
    """It holds the message's hash, and nothing else of it."""
    return TimestampRequestBuilder(message, HashAlgorithm.SHA256, nonce=nonce, cert_req=True).build()


def stamp_of(token: bytes, message: bytes, nonce: int | None = None) -> Stamp:
    """Raises TokenError unless the token is for this message, and is as its signer made it."""
    try:
        return _stamp(decode_timestamp_response(token), message, nonce)
    except TokenError:
        raise
    except Exception as error:  # the parsers have many kinds
        raise TokenError(f"cannot be read as one of RFC 3161 ({describe(error)})") from error


def check_against(roots: list[x509.Certificate], token: bytes, message: bytes) -> None:
    """For a token that `stamp_of` accepts. The certificates must have been valid at its date."""
    try:
        VerifierBuilder(roots=roots).build().verify_message(decode_timestamp_response(token), message)
    except (VerificationError, ValueError) as error:
        reason = str(error).rpartition("Verify error: ")[2].rstrip('" }])')
        raise TokenError(f"is not from an authority that this root vouches for ({reason[:200]})") from error


def load_roots(path: Path) -> list[x509.Certificate]:
    content = read_small(path, LARGEST_ROOTS)
    try:
        if b"-----BEGIN" in content:
            return x509.load_pem_x509_certificates(content)
        return [x509.load_der_x509_certificate(content)]
    except ValueError, x509.InvalidVersion:
        remedy = "Get the root certificate from the authority itself, in PEM or DER."
        raise AuditError(path, "it holds no certificate", remedy) from None


def _stamp(reply: TimeStampResponse, message: bytes, nonce: int | None) -> Stamp:
    if reply.status != PKIStatus.GRANTED:
        said = " ".join(reply.status_string)[:200]
        raise TokenError(f"is a refusal (status {reply.status}{said and f', {said!r}'})")
    info, signed = reply.tst_info, reply.signed_data
    imprint = info.message_imprint
    if imprint.message != hashed(message, HASHES[_known(imprint.hash_algorithm)]):
        raise TokenError("is for another request: it does not hold this record's hash")
    if nonce is not None and info.nonce != nonce:
        raise TokenError("is for another request: it does not hold this one's nonce")
    (named,), (algorithm,) = signed.signer_infos, signed.digest_algorithms
    certificates = map(x509.load_der_x509_certificate, signed.certificates)
    wanted = named.issuer, named.serial_number
    if (signer := next((c for c in certificates if (c.issuer, c.serial_number) == wanted), None)) is None:
        raise TokenError("lacks the certificate of the authority that signed it")
    if not is_intact(reply.time_stamp_token(), signer, HASHES[_known(algorithm)]):
        raise TokenError("was altered: the authority's signature does not match it")
    return Stamp(info.gen_time.strftime(DATE), signer.subject.rfc4514_string())


def _known(algorithm: x509.ObjectIdentifier) -> str:
    if algorithm.dotted_string not in HASHES:
        raise TokenError("uses another hash than SHA-256, SHA-384 or SHA-512")
    return algorithm.dotted_string
