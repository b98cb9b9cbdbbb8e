"""Asking a time-stamping authority over HTTP. This is the only address that `register` contacts."""

import http.client
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import urlsplit

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.registration.tokens import LARGEST

SECONDS = 30.0
UNDATED = "The record is kept, without a date."
_AGAIN = f"{UNDATED} Run the command again, name another authority, or use --tsa-request."


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def check_address(url: str) -> None:
    """The message does not quote it, since it may hold a password."""
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or "@" in parts.netloc:
        remedy = (
            "Give one that begins with http:// or https://. For an authority with a login, use --tsa-request."
        )
        raise AuditError("--tsa", "it is not a plain web address", remedy)


def ask(url: str, query: bytes) -> bytes:
    request = urllib.request.Request(url, query, {"Content-Type": "application/timestamp-query"})
    try:
        with urllib.request.build_opener(_NoRedirects).open(request, timeout=SECONDS) as response:
            return response.read(LARGEST)
    except urllib.error.HTTPError as error:
        error.close()
        raise AuditError(url, f"the authority refused the request (HTTP {error.code})", _AGAIN) from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(reason, TimeoutError):
            raise AuditError(url, f"the authority did not answer in {SECONDS:g} seconds", _AGAIN) from error
        why = describe(reason) if isinstance(reason, BaseException) else reason
        raise AuditError(url, f"the authority cannot be reached ({why})", _AGAIN) from error
