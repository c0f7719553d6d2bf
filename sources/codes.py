"""The error codes about runs and their archives, and the explanation of a file that differs from its seal."""

from __future__ import annotations

from codecs import BOM_UTF8

from evibag.bundle.codes import Code
from evibag.bundle.seals.marker import LFS_POINTER
from evibag.cas.base.digest import algorithm_of, checksums_of
from evibag.cas.base.errors import Codes, EvibagError, Exit, shown

UNPACK = "A run is read as a folder, a tar or a tar.gz file. If this holds one in another form, unpack it."


class SourceCode(Codes):
    """Each code, with its exit status and its remedy."""

    ARCHIVE_CUT = "archive.truncated", Exit.REFUSED, "Download or copy it again, and compare the sizes."
    ARCHIVE_DAMAGED = "archive.damaged", Exit.REFUSED, "Get the archive again from whoever made it."
    ARCHIVE_UNSAFE = (
        "archive.unsafe",
        Exit.REFUSED,
        "Archive the run's folder again, with each file once, as a plain file: `tar czf RUN.tar.gz RUN`.",
    )
    SEVERAL_RUNS = "archive.several-runs", Exit.USAGE, "Unpack it, and give the folder."
    STAND_IN = "source.stand-in", Exit.REFUSED, "Run `git lfs pull`, and seal the run then."
    LABEL_TWICE = (
        "source.label-twice",
        Exit.USAGE,
        "Rename one of them, or give a folder that holds both: a label is a run's path from the folder given.",
    )


EXPLAINED_UP_TO = 16 << 20
"""A larger file is not held in memory to find out why it differs."""

_GIT = "Copy the run again without converting text. In Git, put `* -text` in .gitattributes."
_EDITOR = "Restore it from a good copy of the run, and do not save sealed files from an editor."


def accident(checksum: str | None, data: bytes | None) -> tuple[str, str] | None:
    """Return a cause and a remedy if `data` is a Git LFS pointer, or the sealed text as Git or an editor saved it."""
    if checksum is None or data is None:
        return None
    if data.startswith(LFS_POINTER):
        return "it is a Git LFS pointer", "Run `git lfs pull`."
    alterations = (
        (data.replace(b"\r\n", b"\n"), "its line ends were changed to CRLF", _GIT),
        (data.replace(b"\n", b"\r\n"), "its line ends were changed to LF", _GIT),
        (data.removeprefix(BOM_UTF8), "a byte-order mark was added", _EDITOR),
        (data.removesuffix(b"\n").removesuffix(b"\r"), "a final line end was added", _EDITOR),
    )
    for undone, cause, hint in alterations:
        if undone != data and checksums_of((undone,), (algorithm_of(checksum),)) == [checksum]:
            return cause, hint
    return None


def changed(name: str, checksum: str | None, data: bytes | None) -> EvibagError:
    """Return the error for a file that differs from its sealed checksum, with the cause if `data` shows it."""
    cause, hint = accident(checksum, data) or (None, None)
    return Code.SOURCE_CHANGED(
        f"{shown(name)} differs from its sealed digest or size{f': {cause}' if cause else ''}.", hint
    )
