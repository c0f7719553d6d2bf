"""Finding the runs and bundles in what the user named, and giving each its label.

Runs are found at any depth, by their markers or attestations, stopping at the outermost. Nothing that may be a run
is dropped in silence: it is found, or reported as unsealed or as expected. Nothing here is authenticated.

Which of many pins belongs to which source, and which belong to none.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.archive.containers import Archive, Folder, uncompressed
from evibag.bundle.evidence.places import tool_of
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import NAME, NAMES, parse_marker
from evibag.bundle.trust import dsse
from evibag.bundle.trust.rules import INTEGRITY_ONLY, Trust
from evibag.bundle.verifier.head import Head, read_head
from evibag.cas.base.arguments import read_bounded, refuse_secret
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.streams import read_chunks
from evibag.cas.base.tree import Tree
from evibag.sources.codes import SourceCode
from evibag.sources.containers import RECORDS, Container, claimed_run_id, container_of, holds_a_run_record, marker_in
from evibag.sources.run_archive import foreign_may_hold_a_run, may_hold_a_run
from evibag.sources.run_files import ATTESTATION_SUFFIX, attestation_beside, is_bundle, is_run_archive, seal_digests

_ARCHIVE = re.compile(r"(?<=[^/])\.(?:tar(?:\.gz|\.zst)?|tgz)\Z", re.IGNORECASE)
_FOREIGN = re.compile(r"\.(?:zip|7z|rar|t[xb]z2?|tar\.\w+)\Z", re.IGNORECASE)
_SIGNS = {*RECORDS, "outcome.json", "attempt-intent.json", "provenance.json", "checksums.sha256"}
_DEPTH = 64


@dataclass(frozen=True)
class Found:
    path: Path
    label: str
    marker: Digest | None = None
    """The digest of a folder's marker. That of an archive costs a pass over it: see `seal_digests`."""
    vouched_by: tuple[Digest, ...] = ()
    """The containers whose digest, if pinned, pins `marker` too."""
    error: EvibagError | None = None
    """Why an expected run cannot be used."""


@dataclass(frozen=True)
class Failed:
    """A run that `export_many` or `seal_many` could not do: its path as `source`, and the `error` that stopped it."""

    source: Path
    error: EvibagError


@dataclass(frozen=True)
class Discovered:
    """No path is in two of the lists."""

    found: list[Found] = field(default_factory=list)
    """Runs' folders, runs' archives and bundles, in the order given and then by path."""
    unsealed: list[Found] = field(default_factory=list)
    """Folders with no marker or attestation that look like a run, or lie beside one."""
    expected: list[Found] = field(default_factory=list)
    """Runs that a container lists and that are absent or contradict it, and a container whose own files do."""
    passed_over: list[Path] = field(default_factory=list)
    """Folders and archives with no sign of a run, links that lead back or nowhere, and stray attestations."""
    orphaned: list[Found] = field(default_factory=list)
    """The runs of those stray attestations, each with the marker that it attests."""
    containers: list[Digest] = field(default_factory=list)
    """The digest of each container's marker, so that a pin on one is not taken for a run that is absent."""

    def add(self, more: Discovered) -> None:
        for name, items in vars(more).items():
            getattr(self, name).extend(items)


def _own_name(path: Path) -> str:
    name = os.path.basename(os.path.abspath(path))
    return name if os.path.isdir(path) else _ARCHIVE.sub("", name)


def _is_certainly_a_run(folder: Path, names: Iterable[str]) -> bool:
    return any(
        (name in RECORDS and holds_a_run_record(folder / name))
        or (name == "evidence" and any((folder / name / part).is_dir() for part in ("records", "blobs")))
        for name in names
    )


def _marker_attested_in(path: Path) -> list[Digest | None]:
    """Nothing if the file is no run's attestation, and None if that run had no marker."""
    try:
        subjects = dsse.parse_attestation(read_bounded(path, limits.SEAL_BYTES)).subjects(dsse.RUN_PREDICATE)
    except EvibagError:
        return []
    return [next((subjects[name] for name in NAMES if name in subjects), None)]


class _Search:
    """The search of one folder that the user named."""

    def __init__(self, top: Path, outside: set[str]) -> None:
        self._top = top
        self._outside = outside
        self._entered: set[str] = set()
        self._vouched: dict[Path, tuple[Digest, tuple[Digest, ...]]] = {}
        self._refused: set[Path] = set()
        self._above_refused: set[Path] = set()

    def _found(self, path: Path, marker: Digest | None = None) -> Found:
        if path == self._top:
            label = _own_name(path)
        else:
            relative = path.relative_to(self._top).as_posix()
            label = relative if os.path.isdir(path) else _ARCHIVE.sub("", relative)
        checked, containers = self._vouched.get(path, (None, ()))
        return Found(path, label, marker, containers if marker == checked else ())

    def folder(self, path: Path, real: str, depth: int = 0) -> Discovered:
        try:
            entries = {entry.name: entry for entry in os.scandir(path)}
            marked = marker_in(path) if not entries.keys().isdisjoint(NAMES) else None
        except (OSError, EvibagError):
            return Discovered([self._found(path)])  # It is tried, so that it fails with its cause.
        here = self._found(path, marked and digest_of(marked[1]))
        is_bag = not entries.keys().isdisjoint((paths.BAGIT, *paths.BAGS)) and is_bundle(path)
        if is_bag or NAME in entries or os.path.lexists(attestation_beside(path)):
            return Discovered([here])
        result = Discovered()
        if marked:
            container = None
            with suppress(EvibagError):
                container = container_of(path, marked[1], parse_marker(marked[1]))
            if container is None:
                return Discovered([here])
            result = self._check(container, here)
            listed = {listing.path.partition("/")[0] for listing in container.own}
        elif _is_certainly_a_run(path, entries):
            return Discovered(unsealed=[here])
        else:
            listed = set()
        self._entered.add(real)
        result.add(self._children(path, real, depth, entries, listed))
        if not (marked or result.found or result.expected or _SIGNS.isdisjoint(entries)):
            return Discovered(unsealed=[here])
        return result

    def _check(self, container: Container, here: Found) -> Discovered:
        result = Discovered(containers=[container.digest])
        try:
            container.check_own_files()
        except EvibagError as error:
            result.expected.append(replace(here, error=error))
        for run in sorted(container.runs):
            path = container.folder / run
            try:
                if marker := container.check_run(run):
                    self._vouched[path] = (marker, (container.digest, *here.vouched_by))
            except EvibagError as error:
                self._refused.add(path)
                self._above_refused.update(path.parents)
                result.expected.append(replace(self._found(path), error=error))
        return result

    def _children(
        self, folder: Path, real: str, depth: int, entries: dict[str, os.DirEntry[str]], listed: set[str]
    ) -> Discovered:
        result, empty, beside_a_run = Discovered(), [], False
        for name, entry in sorted(entries.items()):
            path, is_folder = folder / name, os.path.isdir(entry)
            target = os.path.realpath(path) if entry.is_symlink() else os.path.join(real, name)
            if path in self._refused or target in self._outside:
                continue
            if tool_of(name):
                if os.path.exists(path / NAME):
                    result.passed_over.append(path)
            elif not is_folder:
                result.add(self._file(path, entries))
            elif depth >= _DEPTH or (entry.is_symlink() and self._leads_back(target, real)):
                result.passed_over.append(path)
            elif (inner := self.folder(path, target, depth + 1)).found or inner.unsealed or inner.expected:
                beside_a_run |= any(item.path == path for item in inner.found[:1])
                result.add(inner)
            elif path not in self._above_refused:
                empty.append(path)
                result.orphaned.extend(inner.orphaned)
        for path in empty:
            if beside_a_run and path.name not in listed:
                result.unsealed.append(self._found(path))
            else:
                result.passed_over.append(path)
        return result

    def _leads_back(self, target: str, real: str) -> bool:
        """Whether a link leads above itself, or to a place that this search reaches anyway."""
        top = os.path.realpath(self._top)
        is_above = Path(real).is_relative_to(target) or Path(top).is_relative_to(target)
        return is_above or target in self._entered or Path(target).is_relative_to(top)

    def _file(self, path: Path, beside: dict[str, os.DirEntry[str]]) -> Discovered:
        if path.name.endswith(ATTESTATION_SUFFIX) and not os.path.exists(run := str(path)[: -len(ATTESTATION_SUFFIX)]):
            orphaned = [self._found(Path(run), marker) for marker in _marker_attested_in(path)]
            return Discovered(passed_over=[path], orphaned=orphaned)
        if not _ARCHIVE.search(path.name):
            if _FOREIGN.search(path.name):
                if foreign_may_hold_a_run(path):
                    return Discovered([self._found(path)])  # It is tried, so that it fails and says how to unpack it.
                return Discovered(passed_over=[path])
            return Discovered(passed_over=[] if os.path.exists(path) else [path])
        if path.name + ATTESTATION_SUFFIX not in beside and is_run_archive(path) and not may_hold_a_run(path):
            return Discovered(passed_over=[path])
        return Discovered([self._found(path)])


def discover(sources: Sequence[Path], outside: Iterable[Path] = (), *, to_seal: bool = False) -> Discovered:
    """Find what `sources` hold, but not in the places `outside`, such as the command's own output.

    A file, or a folder with no sealed run in it, is found as itself, so that using it says what is wrong with it.
    With `to_seal`, a folder that holds several unsealed runs, each with its run record, is a folder of runs too.
    """
    result, avoided = Discovered(), {os.path.realpath(path) for path in outside}
    attestations = {f"{source}{ATTESTATION_SUFFIX}" for source in sources}
    for source in sources:
        refuse_secret(source)
        if str(source) in attestations:
            continue  # `runs/*` matches each run's attestation as well as the run.
        inside = _Search(source, avoided).folder(source, os.path.realpath(source)) if os.path.isdir(source) else None
        recorded = [run for run in inside.unsealed if claimed_run_id(run.path)] if inside and to_seal else []
        if inside and (inside.found or inside.expected or len(recorded) > 1):
            result.add(inside)
        else:
            result.found.append(Found(source, _own_name(source)))
    return result


def require_distinct_labels(runs: Iterable[Found]) -> None:
    first: dict[str, Found] = {}
    for run in runs:
        if (earlier := first.setdefault(run.label, run)) is not run:
            raise SourceCode.LABEL_TWICE(
                f"{shown(earlier.path)} and {shown(run.path)} would both have the label {shown(run.label)}."
            )


def peek(path: Path) -> Head | None:
    """What the start of a bundle claims. None for anything else, whose own use will say what is wrong with it."""
    with suppress(EvibagError, OSError):
        if path.is_dir() and is_bundle(path):
            with Tree(path, links=True) as tree:
                return read_head(Folder(tree, path), INTEGRITY_ONLY)
        if path.is_file() and is_bundle(path):
            with path.open("rb") as file:
                return read_head(Archive(uncompressed(read_chunks(file.fileno()))[0]), INTEGRITY_ONLY)
    return None


def _claimed_digest(found: Found) -> Digest | None:
    if found.marker:
        return found.marker
    if head := peek(found.path):
        return head.root
    with suppress(EvibagError, OSError):
        return next(iter(seal_digests(found.path)), None)
    return None


class Pins:
    """Each source is still checked by whoever reads it. This only chooses the pin that it is checked against."""

    def __init__(self, trust: Trust, discovered: Discovered) -> None:
        self._trust = trust
        self._unmatched = set(trust.pins).difference(
            discovered.containers, (each.marker for each in discovered.expected)
        )

    def trust_for(self, found: Found) -> Trust:
        """A worker gets its source's own pin, not a study's worth."""
        pins = self._trust.pins
        digest = _claimed_digest(found) if pins else None
        if digest is None or (digest not in pins and pins.isdisjoint(found.vouched_by)):
            return self._trust
        self._unmatched.discard(digest)
        return replace(self._trust, pins=frozenset({digest}))

    def match(self, digests: Iterable[Digest | None]) -> None:
        self._unmatched.difference_update(digests)

    @property
    def unmatched(self) -> list[Digest]:
        return sorted(self._unmatched)
