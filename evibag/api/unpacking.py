"""Unpacking a bundle: all of it is verified before anything appears, and only code-owned paths are written."""

from __future__ import annotations

import os
from pathlib import Path

from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.create_once import check_destination, publish_folder, require_free
from evibag.cas.base.named_files import StrPath
from evibag.cas.base.streams import Progress, silent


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
