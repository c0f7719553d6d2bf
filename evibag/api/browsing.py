"""The ways in to a bundle, under their public names. `ls` and `cat` read, and check, only what they are asked for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.listing import ListedFile, files_of, row_of
from evibag.bundle.reader.opening import open_bundle as open
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.errors import CasCode, EvibagError
from evibag.cas.base.named_files import StrPath, one_or_many
from evibag.cas.base.streams import Progress, silent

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
