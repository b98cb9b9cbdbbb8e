"""The one facade: settings and models in, findings out. Torch is imported when work begins, not before."""

from gnnguard_audit.audit.facade import Audit
from gnnguard_audit.audit.request import OpenSuspect, Request

__all__ = ["Audit", "OpenSuspect", "Request"]
