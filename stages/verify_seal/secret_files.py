"""Recognising a private key or a `.env` file, by its name and its first bytes."""

from __future__ import annotations

import re

_ENV_NAME = re.compile(r"(?:^|/)(?:\.env(?:\.[^/]*)?|\.envrc|[^/]+\.env)$", re.IGNORECASE)
_KEY = re.compile(
    rb'(?:^(?:\xef\xbb\xbf)?[ \t]*|"private_key"\s*:\s*")'
    rb"(?:-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File-|AGE-SECRET-KEY-)",
    re.MULTILINE,
)


def is_secret(name: str, head: bytes) -> bool:
    if head and "env" in name.lower() and _ENV_NAME.search(name):
        return True
    return (b" KEY" in head or b"-KEY-" in head or b"-Key-" in head) and bool(_KEY.search(head))
