"""Recognising private keys and `.env` files. A key's header alone is no key."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterable

from evibag.bundle.evidence.places import ENV_FILE

KEY_BYTES = 1 << 16

_LABEL = rb"[A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_FIELDS = rb"\s*+(?:[A-Za-z-]+: [^\n]*+\s*+)*+"
_ONE_WORD_A_LINE = rb"(?:(?:(?!-{4})\S)++[ \t\r]*+(?:\n\s*+|(?=-{4})))++"
_ARMOURED = rb"-{4,5} ?BEGIN " + _LABEL + _FIELDS + _ONE_WORD_A_LINE + rb"-{4,5} ?END " + _LABEL
_PUTTY = rb"PuTTY-User-Key-File-\d: .{1,32768}?Private-MAC: [0-9a-f]+"
_AGE = rb"AGE-SECRET-KEY-1[0-9A-Z]{10,}"
_AGE_COMMENTS = rb"(?:# (?:created|public key): [^\n]*+\s*+)*+"
_IS_KEY = re.compile(rb"\s*+(?:(?:%b|%b|%b)\s*+)+" % (_ARMOURED, _PUTTY, _AGE_COMMENTS + _AGE), re.DOTALL)
_IS_DER_KEY = re.compile(
    rb"\x30(?:\x82..|\x81.|.)\x02\x01[\x00\x01](?:\x30.\x06|\x02\x82|\x04[\x20\x30\x42])", re.DOTALL
)
_IS_SERVICE_ACCOUNT = re.compile(rb'\s*\{\s*"type":\s*"service_account"[^{}]*"private_key":[^{}]*\}\s*')

# Among other text, a key's lines may be escaped, stamped or coloured, and its end may be cut off.
_HEADER = re.compile(rb"BEGIN " + _LABEL)
_FOOTER = re.compile(rb"END " + _LABEL)
_BODY = re.compile(rb"[A-Za-z0-9+/]{60}")
_BODY_STARTS_WITHIN = 400
_OTHER_KEY = re.compile(rb"%b|Private-Lines: \d" % _AGE)

_SETTING = re.compile(rb"^[ \t]*(?:export[ \t]+)?[A-Za-z_][\w.-]*[ \t]*=", re.MULTILINE)
_SETTINGS = re.compile(
    rb"""(?:\s++|\#[^\n]*+|(?:export[ \t]+)?[A-Za-z_][\w.-]*+[ \t]*=[ \t]*(?:"[^"]*+"|'[^']*+')?[^\n]*+)*+"""
)


def as_ascii(data: bytes) -> bytes:
    """Make each ASCII character one byte, also in text that was saved as UTF-16 or UTF-32."""
    return data.replace(b"\0", b"").removeprefix(b"\xff\xfe").removeprefix(b"\xfe\xff").removeprefix(BOM_UTF8)


def named_as_env(names: Iterable[str]) -> bool:
    """True if any of these paths is that of a `.env` file."""
    return any(map(ENV_FILE.search, names))


def has_setting(text: bytes) -> bool:
    """True if any line has the form `NAME=value`."""
    return bool(_SETTING.search(text))


def holds_key(text: bytes) -> bool:
    """True if a private key, with its body, lies anywhere in the text."""
    if b"PRIVATE KEY" in text:
        headers = list(_HEADER.finditer(text))
        for header, end in zip(headers, [*(later.start() for later in headers[1:]), len(text)], strict=False):
            rest = text[header.end() : min(end, header.end() + KEY_BYTES)]
            footer = _FOOTER.search(rest)
            between = rest[: footer.start()].strip(b"-\\rn\r\n ") if footer else b""
            if _BODY.search(rest, 0, _BODY_STARTS_WITHIN) or (len(between) > 7 and b" " not in between):
                return True
    return (b"AGE-SECRET" in text or b"Private-Lines" in text) and bool(_OTHER_KEY.search(text))


def is_secret(names: Iterable[str], data: bytes) -> bool:
    """True if a file holds only private keys, or is named as a `.env` file and reads as one."""
    text = as_ascii(data)
    if named_as_env(names) and has_setting(text) and _SETTINGS.fullmatch(text):
        return True
    if len(data) > 32 and _IS_DER_KEY.match(data):
        return True
    return holds_key(text) and bool(_IS_KEY.fullmatch(text) or _IS_SERVICE_ACCOUNT.fullmatch(text))
