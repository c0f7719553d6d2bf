"""Telling text that may be a secret from a name, by its look alone."""

from __future__ import annotations

import re
from enum import Enum
from itertools import pairwise


class Secret(Enum):
    """The kinds of secret, each worded for a message."""

    KEY = "a key's text"
    TOKEN = "a key or a token"
    URL = "a URL with credentials"


_KEY = re.compile(
    r"---- ?(?:BEGIN|END)\b|PRIVATE KEY--|PuTTY-User-Key-File|AGE-SECRET-KEY-|\"kty\""
    # How base64 begins for an Ed25519 key in PKCS #8, an OpenSSH key, and a whole PEM file.
    r"|MC4CAQAwBQYDK2V|b3BlbnNzaC1rZXktdjE|LS0tLS1CRUdJTi"
)
_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:hf|gh[pousr]|npm)_[A-Za-z0-9]{20}|github_pat_\w{20}|(?:glpat|xox[abps])-[\w-]{20}"
    r"|pypi-AgE|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{8,200}\.eyJ|Bearer [\w.~+/-]{16})"
    r"|\A(?i:\w*(?:token|secret|password|passphrase|access_key|api_key))=."
)
# One slash is enough after the scheme, since `Path` makes two into one.
_URL = re.compile(
    r"\w:/{1,2}(?:[^/\s]{0,500}@|[^/\s:]{1,200}:\S{0,500}@|[^\s?]{1,2000}\?\S{0,200}=)|\A[A-Za-z][\w.-]*:[^/\s]+@\w"
)
_LINE_BREAKS = re.compile(r"\s|\\[nr]")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{32,}={0,2}")


def _is_random(text: str) -> bool:
    """True if `text` looks like random base64, and not like words or an identifier.

    Random base64 changes between capital, small letter and digit at 64% of its steps, and changes case at 33%.
    Words change far less, and an identifier in hex or base32 keeps to one case.
    """
    if not _BASE64.fullmatch(text):
        return False
    # A run of zero bytes, as in a key's length fields, is a run of A.
    kinds = ["A" if c.isupper() else "a" if c.islower() else "0" for c in re.sub("A+", "A", text)]
    changes = [left + right for left, right in pairwise(kinds) if left != right]
    return len(changes) >= 0.42 * len(kinds) and changes.count("Aa") + changes.count("aA") >= 0.1 * len(kinds)


def secret_in(text: str) -> Secret | None:
    """Return the kind of secret that `text` looks like, or None."""
    if _KEY.search(text):
        return Secret.KEY
    if ":" in text and _URL.search(text):
        return Secret.URL
    if _TOKEN.search(text) or ("." not in text and _is_random(_LINE_BREAKS.sub("", text))):
        return Secret.TOKEN
    return None
