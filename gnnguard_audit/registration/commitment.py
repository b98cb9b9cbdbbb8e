"""How a record commits to the owner's seed."""

import hmac


def commitment(seed: int, salt: str, target: str) -> str:
    """Only 32 bits of a seed count, so without the secret salt it could be found by trying them all.

    The target's hash keeps two records from showing that they share a seed.
    """
    return hmac.new(salt.encode(), f"gnnguard owner seed {seed} of {target}".encode(), "sha256").hexdigest()
