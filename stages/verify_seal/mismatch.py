"""Explaining a file that is not what was sealed."""

from __future__ import annotations

from codecs import BOM_UTF8

from evibag.bundle.codes import Code
from evibag.cas.base.digest import algorithm_of, checksums_of
from evibag.cas.base.errors import EvibagError, shown

_GIT = "Copy the run again without converting text. In Git, put `* -text` in .gitattributes."
_EDITOR = "Restore it from a good copy of the run, and do not save sealed files from an editor."


def changed(name: str, checksum: str | None, data: bytes | None) -> EvibagError:
    """Name the file, and the cause too if undoing an ordinary accident gives the sealed bytes."""
    message = f"{shown(name)} differs from its sealed digest or size"
    if checksum and data is not None:
        if data.startswith(b"version https://git-lfs"):
            return Code.SOURCE_CHANGED(f"{message}: it is a Git LFS pointer.", "Run `git lfs pull`.")
        accidents = (
            (data.replace(b"\r\n", b"\n"), "its line ends were changed to CRLF", _GIT),
            (data.replace(b"\n", b"\r\n"), "its line ends were changed to LF", _GIT),
            (data.removeprefix(BOM_UTF8), "a byte-order mark was added", _EDITOR),
            (data.removesuffix(b"\n").removesuffix(b"\r"), "a final line end was added", _EDITOR),
        )
        for undone, cause, hint in accidents:
            if undone != data and checksums_of((undone,), (algorithm_of(checksum),)) == [checksum]:
                return Code.SOURCE_CHANGED(f"{message}: {cause}.", hint)
    return Code.SOURCE_CHANGED(f"{message}.")
