"""Unpacking a bundle: all of it is verified before anything appears, and only code-owned paths are written."""

from __future__ import annotations

import os
from pathlib import Path

from cas.create_once import check_destination, publish_folder, require_free
from cas.streams import Progress, silent
from stages.bundle.opening import open_bundle
from stages.bundle.trust import StrPath, Trust
from stages.bundle.verifier import Verified


def unpack(bundle: StrPath, destination: StrPath, trust: Trust, *, progress: Progress = silent) -> Verified:
    """Verify `bundle`, and create the new folder `destination` as its bag. On failure nothing is left."""
    path = Path(destination)
    if os.path.lexists(bundle) or bundle in ("-", Path("-")):
        require_free(path)
    check_destination(path, [Path(bundle)])
    with open_bundle(bundle, trust, progress=progress) as opened:
        names = [name for name, _ in opened.files()]

        def announced(number: int, name: str) -> str:
            progress("Unpacking files", number, len(names))
            return name

        publish_folder(path, ((announced(number, name), opened.stream(name)) for number, name in enumerate(names)))
        return opened.verified
