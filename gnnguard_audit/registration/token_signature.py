"""Whether a token is as its signer made it, whoever that is.

`rfc3161-client` checks a signature only together with the chain to a root, and an audit has no root.
"""

from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

HASHES: dict[str, hashes.HashAlgorithm] = {
    "2.16.840.1.101.3.4.2.1": hashes.SHA256(),
    "2.16.840.1.101.3.4.2.2": hashes.SHA384(),
    "2.16.840.1.101.3.4.2.3": hashes.SHA512(),
}
_SET = b"\x31"


def hashed(content: bytes, algorithm: hashes.HashAlgorithm) -> bytes:
    hasher = hashes.Hash(algorithm)
    hasher.update(content)
    return hasher.finalize()


def is_intact(token: bytes, signer: x509.Certificate, algorithm: hashes.HashAlgorithm) -> bool:
    """`token` is a ContentInfo of RFC 5652 that has been parsed as valid DER."""
    (signed_data,) = _parts(_parts(token)[1])
    _, _, encapsulated, *_, signer_infos = _parts(signed_data)
    (content,) = _parts(_parts(encapsulated)[1])
    _, _, _, attributes, _, signature, *_ = _parts(_parts(signer_infos)[0])
    # The signature is of the attributes, tagged as a set. One of them is the hash of the content.
    return hashed(_body(content), algorithm) in attributes and _signs(
        signer, _body(signature), _SET + attributes[1:], algorithm
    )


def _signs(
    signer: x509.Certificate, signature: bytes, message: bytes, algorithm: hashes.HashAlgorithm
) -> bool:
    key = signer.public_key()
    with suppress(InvalidSignature):
        if isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, message, ec.ECDSA(algorithm))
        elif isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, message, padding.PKCS1v15(), algorithm)
        else:
            raise ValueError("its authority's key is neither RSA nor ECDSA")
        return True
    return False


def _bounds(element: bytes) -> tuple[int, int]:
    """Where the body of the first DER element begins and ends."""
    if element[1] < 0x80:
        return 2, 2 + element[1]
    start = 2 + element[1] - 0x80
    return start, start + int.from_bytes(element[2:start])


def _body(element: bytes) -> bytes:
    return element[slice(*_bounds(element))]


def _parts(element: bytes) -> list[bytes]:
    rest, parts = _body(element), []
    while rest:
        end = _bounds(rest)[1]
        parts.append(rest[:end])
        rest = rest[end:]
    return parts
