"""Explaining why a file of a run, an unpacked bundle or a deposit is not as it was listed.

Git, editors and downloads change files in a few recognisable ways. Naming one only words an error: a file whose bytes
differ is always refused.
"""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from typing import NamedTuple
from urllib.parse import unquote

from evibag.bundle.seals.marker import LFS_POINTER
from evibag.cas.base.digest import algorithm_of, checksums_of
from evibag.cas.base.errors import shown

EXPLAINED_UP_TO = 16 << 20
"""A larger file is not held in memory to find out why it differs."""

ANNEX_POINTER = re.compile(rb"/annex/objects/\S+\s*\Z")

_WEB_PAGE = re.compile(
    rb"\s*(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)?<(?:!doctype html|html|head|body|error)\b", re.IGNORECASE | re.DOTALL
)
_SERVER_ERROR = re.compile(
    rb'\{\s*(?:"error"\s*:\s*"[^"]*"\s*\}|(?=.*"message"\s*:).*"status"\s*:\s*"?[45]\d\d\b.*)\s*'
    rb"|(?:[45]\d\d:? )?(?:(?:\w+ )?not found|forbidden|unauthorized|too many requests|invalid username or password)"
    rb"\.?\s*",
    re.IGNORECASE | re.DOTALL,
)
_UNFINISHED = r"\.(?:part|partial|crdownload|download)"
# What wget and browsers put in a name: the URL's query, the number of a second copy, or an ending.
_ADDED_TO_A_NAME = re.compile(rf" ?\(\d+\)|(?:{_UNFINISHED}|\.\d+|\.txt|\.html)*(?:[?@][^/]*)?\Z")

_GIT = (
    "Copy it again without converting text. With Git, clone with `-c core.autocrlf=false`, or commit it again with "
    "`* -text` in .gitattributes."
)
_EDITOR = "Restore it from a good copy, and do not save it from an editor."
_AGAIN = "Download or copy it again, and let that finish."


class Accident(NamedTuple):
    """What happened to a file, as a clause that can follow a colon, and a sentence on how to put it right."""

    cause: str
    remedy: str


def stand_in(data: bytes) -> Accident | None:
    """Recognise, by its first KiB, something that was saved in place of a file: a pointer or a server's error."""
    start = data[:1024].removeprefix(BOM_UTF8)
    if start.startswith(LFS_POINTER):
        return Accident("it is a Git LFS pointer", "Run `git lfs pull` in a clone, or use the host's download link.")
    if ANNEX_POINTER.match(start):
        return Accident("it is a git-annex pointer", "Run `git annex get`.")
    if _WEB_PAGE.match(start):
        return Accident(
            "it is a web page, perhaps an error page or a sign-in page that was saved in its place",
            "Open it to see what the server said, and download the file again from its direct link.",
        )
    if len(data) < 1024 and _SERVER_ERROR.fullmatch(start):
        return Accident(
            "it is a server's error page or message", "Open it to see what the server said, and download it again."
        )
    return None


def _text_conversion(checksum: str, data: bytes) -> Accident | None:
    """Find the change by Git or an editor that gives `checksum` when it is undone."""
    for undone, cause, remedy in (
        (data.replace(b"\r\n", b"\n"), "its line ends were changed to CRLF", _GIT),
        (data.replace(b"\n", b"\r\n"), "its line ends were changed to LF", _GIT),
        (data.removeprefix(BOM_UTF8), "a byte-order mark was added", _EDITOR),
        (BOM_UTF8 + data, "its byte-order mark was removed", _EDITOR),
        (data.removesuffix(b"\n").removesuffix(b"\r"), "a final line end was added", _EDITOR),
        (data + b"\n", "its final line end was removed", _EDITOR),
    ):
        if undone != data and checksums_of((undone,), (algorithm_of(checksum),)) == [checksum]:
            return Accident(cause, remedy)
    return None


def accident(checksum: str | None, data: bytes | None, sizes: tuple[int, int] | None = None) -> Accident | None:
    """Explain why a file does not have `checksum`, or return None if no cause shows.

    `data` is the file's bytes, or None if it is too large. `sizes`, if known, are its size and its listed size.
    """
    if sizes and sizes[0] == sizes[1]:
        return None  # Each accident that is recognised below would have changed the size.
    if data and (found := (checksum and _text_conversion(checksum, data)) or stand_in(data)):
        return found
    if data == b"":
        return Accident("it is empty", _AGAIN)
    if sizes and sizes[0] < sizes[1]:
        return Accident(f"it has only {sizes[0]:,} of {sizes[1]:,} bytes, so it may have been cut short", _AGAIN)
    return None


def plain_name(path: str) -> str:
    """Reduce a path to a form that is the same before and after a download has changed the file's name."""
    return _ADDED_TO_A_NAME.sub("", unquote(path).lower())


def renamed_to(path: str) -> Accident:
    """Explain a missing file by the file at `path`, which has its bytes or nearly its name."""
    if re.search(rf"{_UNFINISHED}\Z", path):
        return Accident(f"{shown(path)} is an unfinished download of it", _AGAIN)
    return Accident(
        f"it seems to have been renamed to {shown(path)}",
        "Give each file its own name back. wget keeps a link's query in the name, unless -O gives one.",
    )
