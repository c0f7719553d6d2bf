"""The diagnostics about where a run is kept."""

from evibag.cas.base.errors import Codes, Exit


class SourceCode(Codes):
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
