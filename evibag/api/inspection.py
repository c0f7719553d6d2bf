"""What a bundle says of itself. Its integrity is checked, and nothing is authenticated."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from evibag.api.browsing import open_selected
from evibag.api.output_paths import Output
from evibag.bundle.reader.summary import Inspection, summarize
from evibag.bundle.trust.rules import INTEGRITY_ONLY
from evibag.cas.base.create_once import check_destination, is_within, publish_bytes
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, attempting, shown
from evibag.cas.base.named_files import StrPath
from evibag.cas.base.streams import Progress, silent
from evibag.page.assembly import render


def _page_for(output: Output, root: Digest) -> Path:
    """In a folder, a page is named as its bundle would be."""
    return output.path_for(root, False).with_suffix(".html") if output.is_folder else output.path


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


def inspect(
    bundle: StrPath,
    *,
    html: StrPath | None = None,
    run: str | None = None,
    every: bool = False,
    progress: Progress = silent,
) -> Inspection:
    """Describe a bundle or a study without a trust input. Use `verify` before relying on any of it.

        evibag.inspect("run.tar", html="run.html")

    `html` names a new file for a self-contained page about the bundle, or a folder to put one in. `run` is the label
    of one of a study's runs, to describe in its place. `every` explains each limitation, and not just the first few.
    """
    output = None if html is None else Output.of(html)
    if output:
        _check_page_destination(_page_for(output, Digest("sha256:")), Path(bundle))
    with open_selected(bundle, INTEGRITY_ONLY, run, lazy=False, progress=progress) as opened:
        found = summarize(opened, every=every)
        # A study pins each of its runs, but here nothing vouches for the study.
        found = replace(found, verified=replace(found.verified, pinned=False))
        if output:
            progress("Writing the page", 0, None)
            page = _page_for(output, opened.root)
            found = replace(found, html=page)
            publish_bytes(page, render(opened, found, run))
        return found
