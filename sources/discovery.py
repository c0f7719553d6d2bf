"""Finding the runs and bundles under the paths that the user named, and giving each its label and its pin.

Runs are found at any depth, by their markers or attestations, stopping at the outermost. Nothing that may be a run
is dropped in silence: it is found, or reported as unsealed or as expected. Nothing here is authenticated.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.archive.containers import Archive, Folder, uncompressed
from evibag.bundle.codes import Code
from evibag.bundle.evidence.places import tool_of
from evibag.bundle.profiles import limits
from evibag.bundle.seals.marker import NAME, NAMES, parse_marker
from evibag.bundle.trust import dsse
from evibag.bundle.trust.rules import INTEGRITY_ONLY, Trust
from evibag.bundle.verifier.head import Head, read_head
from evibag.cas.base.arguments import read_bounded, refuse_secret
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.files import is_scratch
from evibag.cas.base.streams import read_chunks
from evibag.cas.base.tree import Tree
from evibag.sources.codes import SourceCode
from evibag.sources.producer_lists import RECORDS, Container, claimed_run_id, container_of, marker_in, run_ids_in
from evibag.sources.run_archive import foreign_may_hold_a_run, may_hold_a_run
from evibag.sources.run_files import ATTESTATION_SUFFIX, attestation_beside, is_bundle, is_run_archive, seal_digests

_ARCHIVE = re.compile(r"(?<=[^/])\.(?:tar(?:\.gz|\.zst)?|tgz)\Z", re.IGNORECASE)
_UNREAD_ARCHIVE = re.compile(r"\.(?:zip|7z|rar|t[xb]z2?|tar\.\w+)\Z", re.IGNORECASE)
_ARCHIVE_BYTES = re.compile(
    rb"(?P<many_files>PK\x03\x04|7z\xbc\xaf|Rar!\x1a)|\x1f\x8b|\x28\xb5\x2f\xfd|BZh|\xfd7zXZ|.{257}ustar", re.DOTALL
)
_FILES_OF_A_RUN = {*RECORDS, "outcome.json", "attempt-intent.json", "provenance.json", "checksums.sha256"}
_MAX_DEPTH = 64


@dataclass(frozen=True)
class Found:
    """A run or a bundle, and the label that it gets in a study."""

    path: Path
    label: str
    marker: Digest | None = None
    """The digest of a folder's marker. None for an archive, since finding its marker means reading all of it."""
    vouched_by: tuple[Digest, ...] = ()
    """The digests of the containers that list this marker. A pin on one of them pins the run too."""
    error: EvibagError | None = None
    """Why the run cannot be used, if that is already known."""


@dataclass(frozen=True)
class Failed:
    """A run that `export_many` or `seal_many` could not do: its path as `source`, and the `error` that stopped it."""

    source: Path
    error: EvibagError


@dataclass(frozen=True)
class Discovered:
    """Everything that `discover` met, sorted by kind. No path is in two of the lists."""

    found: list[Found] = field(default_factory=list)
    """Runs' folders, runs' archives and bundles, in the order given and then by path."""
    unsealed: list[Found] = field(default_factory=list)
    """Folders with no marker or attestation that look like a run, or lie beside one."""
    expected: list[Found] = field(default_factory=list)
    """Each with an `error`: runs that are absent or contradict their container, and containers with changed files."""
    passed_over: list[Path] = field(default_factory=list)
    """Folders and archives with no sign of a run, looping or broken links, and attestations whose run is gone."""
    lost: list[Found] = field(default_factory=list)
    """Each with an `error`: those of `passed_over` that may stand for a run, and the seal that an attestation gives."""
    containers: list[Digest] = field(default_factory=list)
    """The digest of each container's marker, so that a pin on one is not taken for a run that is absent."""

    def add(self, more: Discovered) -> None:
        """Append all that another search found."""
        for kind, items in vars(more).items():
            getattr(self, kind).extend(items)


def own_name(path: Path) -> str:
    """Return the label of a run that the user named directly: its name, without an archive's suffix."""
    name = os.path.basename(os.path.abspath(path))
    return name if os.path.isdir(path) else _ARCHIVE.sub("", name)


def _is_certainly_a_run(folder: Path, names: Iterable[str]) -> bool:
    """True if a folder with these entries has a run record, `evidence/records` or `evidence/blobs`."""
    return any(
        (name in RECORDS and run_ids_in(folder / name))
        or (name == "evidence" and any((folder / name / part).is_dir() for part in ("records", "blobs")))
        for name in names
    )


def _digest_of_seal_json(folder: Path) -> Digest | None:
    """Hash the folder's `seal.json`, if it has one. That makes it a run, so the search need not list the folder."""
    path = f"{folder}/{NAME}"
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode) and status.st_size <= limits.SEAL_BYTES:
            with open(path, "rb", buffering=0) as file:
                return digest_of(file.read())
    return None


class _Search:
    """The search of one folder that the user named."""

    def __init__(self, top: Path, outside: set[str]) -> None:
        self._top = top
        self._outside = outside
        self._entered: set[str] = set()
        """The real path of each folder that has been searched."""
        self._vouched: dict[Path, tuple[Digest, tuple[Digest, ...]]] = {}
        """For each run that a container lists: its marker's digest there, and the containers above it."""
        self._refused: set[Path] = set()
        """The runs that are absent, or contradict their container."""
        self._above_refused: set[Path] = set()

    def _found(self, path: Path, marker: Digest | None = None) -> Found:
        """Describe a run at `path`, labelled by its path from the folder that the user named."""
        label = "/".join(path.parts[len(self._top.parts) :])
        if not label:
            label = own_name(path)
        elif _ARCHIVE.search(label) and not os.path.isdir(path):
            label = _ARCHIVE.sub("", label)
        listed_marker, containers = self._vouched.get(path, (None, ()))
        return Found(path, label, marker, containers if marker == listed_marker else ())

    def folder(self, path: Path, real: str, depth: int = 0) -> Discovered:
        """Decide whether a folder is a run or a bundle. If it is neither, search inside it."""
        if digest := _digest_of_seal_json(path):
            return Discovered([self._found(path, digest)])
        try:
            entries = {entry.name: entry for entry in os.scandir(path)}
            marked = marker_in(path) if not entries.keys().isdisjoint(NAMES) else None
        except (OSError, EvibagError):
            return Discovered([self._found(path)])  # Its export then fails, and gives the cause.
        here = self._found(path, marked and digest_of(marked[1]))
        is_bag = not entries.keys().isdisjoint((paths.BAGIT, *paths.BAGS)) and is_bundle(path)
        if is_bag or NAME in entries or os.path.lexists(attestation_beside(path)):
            return Discovered([here])
        result, listed = Discovered(), set[str]()
        if marked:
            container = None
            with suppress(EvibagError):
                container = container_of(path, marked[1], parse_marker(marked[1]))
            if container is None:
                return Discovered([here])
            result = self._check_container(container, here)
            listed = {listing.path.partition("/")[0] for listing in container.own}
        elif _is_certainly_a_run(path, entries):
            return Discovered(unsealed=[here])
        self._entered.add(real)
        result.add(self._children(path, real, depth, entries, listed))
        if not (marked or result.found or result.expected or _FILES_OF_A_RUN.isdisjoint(entries)):
            return Discovered(unsealed=[here])
        return result

    def _check_container(self, container: Container, here: Found) -> Discovered:
        """Compare a container's files and runs with its marker, and return those that differ as `expected`."""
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
        """Search each entry of a folder whose real path is `real`.

        A subfolder with no sign of a run counts as an unsealed run if it lies beside a sealed one, unless it is
        among the names `listed` by the folder's own marker.
        """
        result, empty, beside_a_run = Discovered(), list[Path](), False
        for name, entry in sorted(entries.items()):
            path = folder / name
            if entry.is_symlink():
                is_folder, target = os.path.isdir(path), os.path.realpath(path)
            else:
                is_folder, target = entry.is_dir(), os.path.join(real, name)
            if path in self._refused or target in self._outside:
                continue
            if tool_of(name) or is_scratch(name):
                if os.path.exists(path / NAME):
                    result.passed_over.append(path)
            elif not is_folder:
                result.add(self._file(path, entries))
            elif depth >= _MAX_DEPTH:
                result.add(self._lost(path, f"It lies more than {_MAX_DEPTH} folders deep.", "Give it as a source."))
            elif entry.is_symlink() and self._leads_back(target, real):
                result.passed_over.append(path)
            elif (inner := self.folder(path, target, depth + 1)).found or inner.unsealed or inner.expected:
                beside_a_run = beside_a_run or any(item.path == path for item in inner.found[:1])
                result.add(inner)
            elif path not in self._above_refused:
                (result.passed_over if inner.lost else empty).append(path)
                result.lost.extend(inner.lost)
        for path in empty:
            if beside_a_run and path.name not in listed:
                result.unsealed.append(self._found(path))
            else:
                result.passed_over.append(path)
        return result

    def _leads_back(self, target: str, real: str) -> bool:
        """True if a link's `target` is above the link, or is a place that this search reaches anyway."""
        top = os.path.realpath(self._top)
        is_above = Path(real).is_relative_to(target) or Path(top).is_relative_to(target)
        return is_above or target in self._entered or Path(target).is_relative_to(top)

    def _lost(self, path: Path, cause: str, hint: str) -> Discovered:
        """Pass over something that cannot be read, and note that it may be a run."""
        lost = replace(self._found(path), error=Code.SOURCE_ABSENT(cause, hint))
        return Discovered(passed_over=[path], lost=[lost])

    def _file(self, path: Path, siblings: dict[str, os.DirEntry[str]]) -> Discovered:
        """Find a run's archive or a bundle by its bytes, pass over another archive, and ignore any other file."""
        if path.name.endswith(ATTESTATION_SUFFIX):
            run = Path(str(path).removesuffix(ATTESTATION_SUFFIX))
            if os.path.exists(run):
                return Discovered()
            error = Code.SOURCE_ABSENT(
                "Its attestation is there, and the run is not.", "Restore the run, or move its attestation away."
            )
            lost = [replace(self._found(run, seal), error=error) for seal in _attested_seals(path)]
            return Discovered(passed_over=[path], lost=lost)
        is_attested, is_named = path.name + ATTESTATION_SUFFIX in siblings, bool(_UNREAD_ARCHIVE.search(path.name))
        if _ARCHIVE.search(path.name):
            is_tried = is_attested or not is_run_archive(path) or may_hold_a_run(path)
        elif not os.access(path, os.R_OK):
            if is_attested and not os.path.exists(path):
                return Discovered(passed_over=[path])  # The run is reported as lost through its attestation.
            cause = "It cannot be read" if os.path.exists(path) else "It is a link to nothing"
            return self._lost(path, f"{cause}, and may hold runs.", "Make it readable, or move it away.")
        elif not ((start := _start_of_an_archive(path)) or is_named):
            return Discovered()
        elif is_run_archive(path):
            is_tried = is_attested or may_hold_a_run(path)
        else:
            # The export of a foreign archive fails, and says how to unpack it.
            holds_files = is_named or bool(start and start["many_files"])
            is_tried = bool(peek(path)) or foreign_may_hold_a_run(path, if_unreadable=holds_files)
            if not (is_tried or is_named):
                return Discovered()
        return Discovered([self._found(path)]) if is_tried else Discovered(passed_over=[path])


def _attested_seals(attestation: Path) -> list[Digest | None]:
    """The seal of the run that an attestation is for: None if it is unreadable, and no item if it is not a run's."""
    try:
        parsed = dsse.parse_attestation(data := read_bounded(attestation, limits.SEAL_BYTES))
    except EvibagError:
        return [None]
    with suppress(EvibagError):
        subjects = parsed.subjects(dsse.RUN_PREDICATE)
        return [next((subjects[name] for name in NAMES if name in subjects), digest_of(data))]
    return []


def _start_of_an_archive(path: Path) -> re.Match[bytes] | None:
    """Match a regular file that begins as an archive or a compressed file does."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return _ARCHIVE_BYTES.match(file.read(262))
    return None


def discover(sources: Sequence[Path], outside: Iterable[Path] = (), *, to_seal: bool = False) -> Discovered:
    """Find the runs and bundles in `sources`, skipping the paths in `outside`, such as the command's own output.

    A file, or a folder with no sealed run in it, counts as found, so that its export can say what is wrong.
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
            result.found.append(Found(source, own_name(source)))
    return result


def require_distinct_labels(runs: Iterable[Found]) -> None:
    """Refuse two runs with the same label."""
    first: dict[str, Found] = {}
    for run in runs:
        if (earlier := first.setdefault(run.label, run)) is not run:
            raise SourceCode.LABEL_TWICE(
                f"{shown(earlier.path)} and {shown(run.path)} would both have the label {shown(run.label)}."
            )


def peek(path: Path) -> Head | None:
    """Read the envelope at the start of a bundle, without verifying the rest. Return None if `path` is no bundle."""
    with suppress(EvibagError, OSError):
        if path.is_dir() and is_bundle(path):
            with Tree(path, links=True) as tree:
                return read_head(Folder(tree, path), INTEGRITY_ONLY)
        if path.is_file() and is_bundle(path):
            with path.open("rb") as file:
                return read_head(Archive(uncompressed(read_chunks(file.fileno()))[0]), INTEGRITY_ONLY)
    return None


def claimed_seals(path: Path) -> tuple[Digest, ...]:
    """Return the digests of the marker and the attestation that a run or its bundle has, unauthenticated."""
    if head := peek(path):
        return tuple(head.envelope.account.origin)
    with suppress(EvibagError, OSError):
        return tuple(seal_digests(path))
    return ()


def _claimed_digest(found: Found) -> Digest | None:
    """Return the digest that a pin for this source would have: a run's marker, or a bundle's root."""
    if found.marker:
        return found.marker
    if head := peek(found.path):
        return head.root
    return next(iter(claimed_seals(found.path)), None)


class Pins:
    """Matches many pins to their sources, and keeps track of the pins that match none.

    This only chooses the pin. Whoever reads a source still checks it against that pin.
    """

    def __init__(self, trust: Trust, discovered: Discovered) -> None:
        self._trust = trust
        self._unmatched = set(trust.pins).difference(
            discovered.containers, (each.marker for each in discovered.expected)
        )

    def trust_for(self, found: Found) -> Trust:
        """Narrow the trust input to this source's own pin, so that a worker is not sent thousands."""
        pins = self._trust.pins
        digest = _claimed_digest(found) if pins else None
        if digest is None or (digest not in pins and pins.isdisjoint(found.vouched_by)):
            return self._trust
        self._unmatched.discard(digest)
        return replace(self._trust, pins=frozenset({digest}))

    def match(self, digests: Iterable[Digest | None]) -> None:
        """Count the pins with these digests as matched."""
        self._unmatched.difference_update(digests)

    @property
    def unmatched(self) -> list[Digest]:
        """The pins that belong to no source so far."""
        return sorted(self._unmatched)
