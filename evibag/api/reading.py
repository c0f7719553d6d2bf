"""`open`, `ls`, `cat`, `inspect` and `unpack`: reading a finished bundle."""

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
from evibag.bundle.trust.rules import INTEGRITY_ONLY, Trust
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.arguments import StrPath, Url, path_or_url, paths_or_urls
from evibag.cas.base.create_once import check_destination, is_within, publish_bytes, publish_folder, require_free
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError, attempting, shown
from evibag.cas.base.streams import Progress, silent
from evibag.pipeline.output_paths import Output

open = open_bundle


@dataclass(frozen=True)
class Listing:
    """What `ls` found. Either `runs` or `files` is set."""

    runs: Sequence[RunRow] | None = None
    """The runs of a study, or of several bundles."""
    files: Sequence[ListedFile] | None = None
    """The files of one run."""
    failed: Mapping[str, EvibagError] = field(default_factory=dict)
    """The error for each of several bundles that could not be read, by its path."""
    previous: Sequence[Digest] = ()
    """The roots of one study's earlier versions, newest first."""


@contextmanager
def _open_selected(
    bundle: StrPath, trust: Trust, run: str | None, *, lazy: bool = True, progress: Progress = silent
) -> Iterator[Bundle]:
    """Open a bundle or, given the label `run`, that run of a study."""
    with open_bundle(bundle, trust, lazy=lazy, progress=progress) as opened:
        if run is None:
            yield opened
        else:
            with opened.run(run) as inner:
                yield inner


def _runs_in(bundle: StrPath, trust: Trust, progress: Progress) -> list[RunRow]:
    """Return a row for each run in a bundle or a study, labelled with the bundle's path."""
    with open_bundle(bundle, trust, lazy=True, progress=progress) as opened:
        if opened.envelope.runs:
            return [replace(row, label=f"{os.fspath(bundle)}:{row.label}") for row in opened.runs()]
        return [row_of(opened, os.fspath(bundle))]


def ls(
    bundles: StrPath | Iterable[StrPath], trust: Trust, *, run: str | None = None, progress: Progress = silent
) -> Listing:
    """List the files of one run, or the runs of a study or of several bundles.

        for file in evibag.ls("study.tar", evibag.Trust.of(keys="lab.pub"), run="high-tide/1").files:
            print(file.names, file.size)

    `run` is the label of one run of a study. Only what is read is checked against `trust`; `verify` checks the rest.
    From a URL only that is fetched, and `progress` is called as it arrives.

    Returns a `Listing`. Raises `EvibagError` if a single bundle is damaged or not trusted. Among several, such a
    bundle goes into `Listing.failed`, and each run is labelled with its bundle's path.
    """
    given = paths_or_urls(bundles)
    if len(given) == 1:
        with _open_selected(given[0], trust, run, progress=progress) as opened:
            if opened.envelope.runs:
                return Listing(runs=opened.runs(), previous=opened.envelope.previous)
            return Listing(files=list(files_of(opened)))
    if run is not None:
        raise CasCode.USAGE("--run goes with one study.")
    runs, failed = [], {}
    for bundle in given:
        try:
            runs += _runs_in(bundle, trust, progress)
        except EvibagError as error:
            failed[os.fspath(bundle)] = error
    return Listing(runs=runs, failed=failed)


def cat(
    bundle: StrPath, name: str, trust: Trust, *, run: str | None = None, progress: Progress = silent
) -> Iterator[bytes]:
    """Stream one file of a bundle, checked against `trust`.

        log = b"".join(evibag.cat("run.tar", "mcp-side/ocsf.jsonl", evibag.Trust.of(keys="lab.pub")))

    `name` is the file's path in the bundle or in the run, its digest, or a document's ID. An evidence record's ID gives
    the record's content. `run` is the label of one run of a study. For several files, use `open(..., lazy=True)`.

    Returns an iterator of chunks, and reads nothing before the first is asked for. Iterating raises `EvibagError` if
    the bundle is not trusted, or the file is absent or damaged.
    """
    with _open_selected(bundle, trust, run, progress=progress) as opened:
        yield from opened.cat(name)


def _page_for(output: Output, root: Digest) -> Path:
    """Return the page's path. In a folder, a page is named as its bundle would be."""
    return output.path_for(root, False).with_suffix(".html") if output.is_folder else output.path


def _check_page_destination(page: Path, bundle: Path) -> None:
    """Refuse stdout, an unusable path, and a place inside the unpacked bundle."""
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
    """Describe a bundle or a study. Its integrity is checked, but it is not authenticated: `verify` does that.

        evibag.inspect("run.tar", html="run.html")

    `html` names a new file for a self-contained page about the bundle, or a folder to put one in. `run` is the label
    of one of a study's runs, to describe in its place. `every` explains each limitation, and not just the first few.

    Returns an `Inspection`. Raises `EvibagError` if the bundle is damaged or the page cannot be written.
    """
    output = None if html is None else Output.of(html)
    if output:
        _check_page_destination(_page_for(output, Digest("sha256:")), Path(bundle))
    with _open_selected(bundle, INTEGRITY_ONLY, run, lazy=False, progress=progress) as opened:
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
    """Verify all of `bundle` against `trust`, and then write its files into the new folder `destination`.

        evibag.unpack("run.tar", "run", evibag.Trust.of(keys="lab.pub"))

    Returns the `Verified` result. Raises `EvibagError`, leaving no folder, if the bundle fails verification or
    `destination` is taken.
    """
    path = Path(destination)
    if os.path.lexists(bundle) or bundle in ("-", Path("-")) or isinstance(path_or_url(bundle), Url):
        require_free(path)
    check_destination(path, [Path(bundle)])
    with open_bundle(bundle, trust, progress=progress) as opened:
        names = [name for name, _ in opened.files()]

        def announced(number: int, name: str) -> str:
            progress("Unpacking files", number, len(names))
            return name

        publish_folder(path, ((announced(number, name), opened.stream(name)) for number, name in enumerate(names)))
        return opened.verified
