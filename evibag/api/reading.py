"""The ways in to a bundle, under their public names. `ls` and `cat` read, and check, only what they are asked for.

What a bundle says of itself. Its integrity is checked, and nothing is authenticated.

Unpacking a bundle: all of it is verified before anything appears, and only code-owned paths are written.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.inspection import Inspection, ListedFile, files_of, row_of, summarize
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.reader.opening import open_bundle as open
from evibag.bundle.trust.rules import INTEGRITY_ONLY, Trust
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.arguments import StrPath, one_or_many
from evibag.cas.base.create_once import check_destination, is_within, publish_bytes, publish_folder, require_free
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError, attempting, shown
from evibag.cas.base.streams import Progress, silent
from evibag.pipeline.output_paths import Output

__all__ = ["Listing", "cat", "ls", "open", "open_selected"]


@dataclass(frozen=True)
class Listing:
    runs: Sequence[RunRow] | None = None
    """For a study, or several bundles."""
    files: Sequence[ListedFile] | None = None
    """For one run."""
    failed: Mapping[str, EvibagError] = field(default_factory=dict)
    """Among several bundles, those that could not be read."""


@contextmanager
def open_selected(
    bundle: StrPath, trust: Trust, run: str | None, *, lazy: bool = True, progress: Progress = silent
) -> Iterator[Bundle]:
    """A bundle or, with a label, that run of a study."""
    with open(bundle, trust, lazy=lazy, progress=progress) as opened:
        if run is None:
            yield opened
        else:
            with opened.run(run) as inner:
                yield inner


def _runs_in(bundle: StrPath, trust: Trust) -> list[RunRow]:
    with open(bundle, trust, lazy=True) as opened:
        if opened.envelope.runs:
            return [replace(row, label=f"{os.fspath(bundle)}:{row.label}") for row in opened.runs()]
        return [row_of(opened, os.fspath(bundle))]


def ls(bundles: StrPath | Iterable[StrPath], trust: Trust, *, run: str | None = None) -> Listing:
    """List the files of one run, or the runs of a study or of several bundles.

        for file in evibag.ls("study.tar", Trust.of(keys="lab.pub"), run="high-tide/1").files:
            print(file.names, file.size)

    Among several, a run's label is its bundle's path, and one bundle that cannot be read does not stop the rest.
    """
    given = one_or_many(bundles)
    if len(given) == 1:
        with open_selected(given[0], trust, run) as opened:
            return Listing(runs=opened.runs()) if opened.envelope.runs else Listing(files=list(files_of(opened)))
    if run is not None:
        raise CasCode.USAGE("--run goes with one study.")
    runs, failed = [], {}
    for bundle in given:
        try:
            runs += _runs_in(bundle, trust)
        except EvibagError as error:
            failed[os.fspath(bundle)] = error
    return Listing(runs=runs, failed=failed)


def cat(bundle: StrPath, name: str, trust: Trust, *, run: str | None = None) -> Iterator[bytes]:
    """Stream one file, by its path in the bundle or in the run, its digest, or an ID. A record's gives its content.

        log = b"".join(evibag.cat("run.tar", "mcp-side/ocsf.jsonl", Trust.of(keys="lab.pub")))

    Nothing is read before the first chunk is asked for. For several files, use `open(..., lazy=True)` and its `cat`.
    """
    with open_selected(bundle, trust, run) as opened:
        yield from opened.cat(name)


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
            from evibag.page.assembly import render

            progress("Writing the page", 0, None)
            page = _page_for(output, opened.root)
            found = replace(found, html=page)
            publish_bytes(page, render(opened, found, run))
        return found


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
