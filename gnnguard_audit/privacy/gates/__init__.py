"""The one place where privacy figures become a pass or a fail."""

from gnnguard_audit.privacy.gates.claims import epsilon, erasure
from gnnguard_audit.privacy.gates.links import edges
from gnnguard_audit.privacy.gates.members import membership, memorization
from gnnguard_audit.privacy.gates.trust import NO_WITHHOLDING, recipe

__all__ = ["NO_WITHHOLDING", "edges", "epsilon", "erasure", "membership", "memorization", "recipe"]
