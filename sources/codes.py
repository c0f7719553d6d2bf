"""The error codes about runs and their archives, and the error for a file that differs from its seal."""

from __future__ import annotations

from evibag.bundle.archive.accidents import accident
from evibag.bundle.codes import Code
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


def changed(name: str, checksum: str | None, data: bytes | None) -> EvibagError:
    """Return the error for a file that differs from its sealed checksum, with the cause if `data` shows it."""
    cause, hint = accident(checksum, data) or (None, None)
    return Code.SOURCE_CHANGED(
        f"{shown(name)} differs from its sealed digest or size{f': {cause}' if cause else ''}.", hint
    )
