"""What a bundle says of itself. Its integrity is checked, and nothing is authenticated."""

from __future__ import annotations

from pathlib import Path

from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.reader.summary import Inspection, summarize
from evibag.bundle.trust.rules import INTEGRITY_ONLY
from evibag.cas.base.create_once import check_destination, is_within, publish_bytes
from evibag.cas.base.errors import CasCode, attempting, shown
from evibag.cas.base.named_files import StrPath
from evibag.cas.base.streams import Progress, silent
from evibag.page.assembly import render


def _check_page_destination(page: Path, bundle: Path) -> None:
    if page == Path("-"):
        raise CasCode.USAGE("The page is written to a file, not to standard output.", "Give --html a file name.")
    check_destination(page)
    with attempting(f"write {shown(page)}"):
        if is_within(page, bundle):
            raise CasCode.OUTPUT_UNSAFE(
                f"{shown(page)} is inside the unpacked bundle, which would then fail verification.",
                "Choose a place outside it.",
            )


def inspect(bundle: StrPath, *, html: StrPath | None = None, progress: Progress = silent) -> Inspection:
    """Describe a bundle without a trust input. Use `verify` before relying on any of it.

        evibag.inspect("run.tar", html="run.html")

    `html` names a new file for a self-contained page about the bundle.
    """
    if html is not None:
        _check_page_destination(Path(html), Path(bundle))
    with open_bundle(bundle, INTEGRITY_ONLY, progress=progress) as opened:
        found = summarize(opened)
        if html is not None:
            progress("Writing the page", 0, None)
            publish_bytes(Path(html), render(opened, found))
        return found
