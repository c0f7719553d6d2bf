"""The last check on new metadata: nothing in it may look like a credential.

Metadata is built from code-owned words and digests, so this should never fire. Sealed bytes are not
examined here: export is never the first redaction boundary.
"""

from __future__ import annotations

import re

from evibag.bundle.codes import Code

# Each pattern has a literal that is searched for first, which is many times faster. One rare byte is fastest.
_SHAPES = {
    b"V": rb"PRIVATE KEY-----",
    b"K": rb"AKIA[0-9A-Z]{16}",
    b"ghp_": rb"ghp_[0-9A-Za-z]{30}",
    b"hf_": rb"hf_[0-9A-Za-z]{30}",
    b"xox": rb"xox[abprs]-[0-9A-Za-z-]{10}",
    b"J": rb"eyJ[0-9A-Za-z_-]{8,}\.[0-9A-Za-z_-]{8,}\.",
    b"B": rb"Bearer [0-9A-Za-z._~+/-]{16}",
    b"@": rb"://[^/\s:@\"]+:[^/\s:@\"]+@",
}


def screened(name: str, data: bytes) -> bytes:
    if any(literal in data and re.search(pattern, data) for literal, pattern in _SHAPES.items()):
        raise Code.METADATA_REFUSED(f"{name} would hold a string that looks like a secret.")
    return data
