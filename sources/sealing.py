"""Sealing runs: attesting the marker, its whole closure, and the files that the operator chooses.

Everything is read and checked first, against the producer's own lists too, so a blob that is lost later makes the
export fail. An attestation is never overwritten, and sealing the same files again with the same key changes nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from evibag.bundle.codes import Code
from evibag.bundle.evidence.places import tool_of
from evibag.bundle.metadata.limitations import PASSED_OVER_WORDS
from evibag.bundle.profiles import limits
from evibag.bundle.report.words import counted
from evibag.bundle.seals.marker import NAMES, Marker, parse_marker
from evibag.bundle.trust import dsse
from evibag.bundle.trust.keys import SigningKey
from evibag.cas.base.arguments import read_bounded
from evibag.cas.base.create_once import check_destination, publish_bytes
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import CasCode, EvibagError, attempting, first_few, shown, unforeseen
from evibag.cas.base.streams import Progress, silent
from evibag.sources.choosing import SECRET, backend_logs, choose, path_in, refuse_pointer_file, unsealed_files
from evibag.sources.codes import UNPACK
from evibag.sources.discovery import Discovered, Failed, Found, discover, peek
from evibag.sources.producer_lists import check_lists, marker_in, refuse_container
from evibag.sources.run_files import ATTESTATION_SUFFIX, attestation_beside, find_marker, is_bundle, open_run, source_of
from evibag.sources.source import Source


@dataclass(frozen=True)
class Missing:
    """Bytes that a sealed file points to, and that are not in the run."""

    referrer: str
    kind: str
    """`content` for a record's own, else `artifact`."""
    path: str | None
    """Where they should be. A pointer to anywhere but the run is not repeated, since a URL may hold a token."""
    checksum: str | None


class Reached(NamedTuple):
    """A file that the marker or the operator lists, or that a listed document points to."""

    digest: Digest
    size: int
    by_producer: bool
    """The marker binds it, directly or through documents."""
    captured: bool
    """It is a record's content."""
    secret: bool
    """It is a private key or a `.env` file that the marker does not bind."""


Trace = Callable[[Source, Marker | None, list[str], Progress], tuple[dict[str, Reached], list[Missing]]]
"""Follows a marker and added paths to their closure. The `verify-seal` stage owns that rule, and supplies this."""


@dataclass(frozen=True)
class SealedRun:
    """What `seal` did to one run: where the attestation is, who signed it, and which files it covers or leaves out."""

    run: Path
    attestation: Path
    signer: str
    """The fingerprint of the signing key."""
    marker: Digest | None
    """The digest of the run's marker, which is its pin."""
    subjects: Mapping[str, Digest]
    """The digest of each attested file, by its path in the run."""
    added: list[str]
    """The files that only this attestation binds. A bundle discloses them as sealed after the run."""
    passed_over: Mapping[str, str]
    """The files that were not signed on purpose, with the reason. Another tool's folder is one entry, ending in `/`."""
    missing: list[Missing]
    """Files that sealed documents point to, and that were already gone. A bundle discloses them."""
    unchecked: list[str]
    """The producer's lists that checked nothing, being empty or in a form that is not known."""
    unsealed: list[str]
    """Every file of the run that is not attested, passed over or not. A folder that cannot be listed ends in `/`."""
    unsealed_logs: list[str]
    """The backend's logs among them."""


def runs_to_seal(sources: Sequence[Path], all_files: bool) -> Discovered:
    """Sort what `sources` hold, at any depth, into `found` and `passed_over`. A run with an `error` is to fail.

    With `all_files`, folders that have no marker yet count as runs too.
    """
    runs = Discovered()
    for source in sources:
        if source.name.endswith(ATTESTATION_SUFFIX):
            continue  # `runs/*` also matches earlier attestations.
        inside = discover([source], to_seal=True)
        # Only a bundle is skipped. What is neither a run nor a bundle is tried, and fails under its own name.
        found = [each for each in inside.found if each.marker or not peek(each.path)] + inside.expected
        if all_files:
            found += inside.unsealed
        if found:
            runs.found.extend(sorted(found, key=lambda run: run.path))
            runs.passed_over.extend(inside.passed_over + [run.path for run in inside.unsealed if not all_files])
        elif inside.unsealed:
            error = Code.SEAL_EMPTY("None of the runs in this folder has a marker.", "Seal them with --all.")
            runs.found.append(Found(source, source.name, error=error))
        else:
            runs.found.append(Found(source, source.name))
    return runs


def _tools_folder(path: str) -> str | None:
    """Return the outermost folder of `path` that belongs to another tool, such as `.git/`, if it is in one."""
    steps = path.split("/")
    return next((f"{'/'.join(steps[: n + 1])}/" for n, step in enumerate(steps[:-1]) if tool_of(step)), None)


def _summarised(passed_over: Mapping[str, str]) -> dict[str, str]:
    """Put each reason for passing a file over in words, with one entry for a whole folder of another tool."""
    counts = Counter(
        (_tools_folder(path) or path, PASSED_OVER_WORDS.get(why, why)) for path, why in passed_over.items()
    )
    return {path: f"{why} ({counted(n, 'file')})" if path.endswith("/") else why for (path, why), n in counts.items()}


def _attest(path: Path, subjects: Mapping[str, Digest], reasons: Iterable[str], key: SigningKey, tidy: bool) -> None:
    """Sign the subjects, with the `reasons` for passing other files over, and write the attestation to `path`.

    This key's earlier attestation of the same subjects is kept. Its counts of files passed over may differ, since a
    Git commit or a file manager changes those and no evidence.
    """
    statement = dsse.statement(dsse.RUN_PREDICATE, subjects, passed_over=reasons)
    try:
        publish_bytes(path, statement.signed_with(key).encode(), 0o444, tidy=tidy)
    except EvibagError as error:
        if error.code != CasCode.OUTPUT_EXISTS.code:
            raise
        with suppress(EvibagError):
            earlier = dsse.parse_attestation(read_bounded(path, limits.SEAL_BYTES)) if path.is_file() else None
            if earlier and earlier.signers([key.public]) and earlier.subjects(dsse.RUN_PREDICATE) == subjects:
                return
        raise CasCode.OUTPUT_EXISTS(
            f"{shown(path)} already exists, and attests other files or has another signer.",
            "Move it away to seal the run anew, or write this one elsewhere with --attestation FILE.",
        ) from None


def _require_in_some_run(runs: Sequence[Found], add: list[str]) -> None:
    """Refuse a path in `add` that no run has.

    This comes before any run is signed: attestations are never overwritten, so a typing error would be costly.
    """
    lacking, unread = add, []
    for run in runs:
        if not lacking:
            break
        try:
            if run.error:
                raise run.error
            with attempting(f"read {shown(run.path)}"), open_run(run.path) as files:
                lacking = [path for path in lacking if not path_in(run.path, files, path)]
        except EvibagError as error:
            unread.append(f"{shown(run.path)} could not be searched: {error.message}")
    if lacking:
        cause = f"No run to be sealed has {' or '.join(map(shown, lacking))}, so nothing was sealed."
        raise CasCode.NOT_FOUND(
            "\n  ".join([cause, *first_few(unread, 5)]),
            "Give --add a path inside a run. To seal a folder as one run, give --attestation FOLDER.dsse.json.",
        )


@dataclass(frozen=True)
class Sealer:
    """Seals runs with one key and one choice of files."""

    trace: Trace
    key: SigningKey
    add: list[str]
    all_files: bool

    def seal_each(self, runs: Sequence[Found], progress: Progress) -> list[SealedRun | Failed]:
        """Seal each run that can be sealed. A path in `add` is sealed in the runs that have it, and one must."""
        if not all(run.error for run in runs):
            _require_in_some_run(runs, self.add)
        results: list[SealedRun | Failed] = []
        tidied = set()  # Looking for stale temporary files lists the folder, so it is done once in each.
        for run in runs:
            try:
                if run.error:
                    raise run.error
                results.append(self.seal(run.path, None, silent, tidy=run.path.parent not in tidied, if_present=True))
                tidied.add(run.path.parent)
            except Exception as error:
                results.append(Failed(run.path, error if isinstance(error, EvibagError) else unforeseen(error)))
            progress("Sealing runs", len(results), len(runs))
        return results

    def seal(
        self, run: Path, attestation: Path | None, progress: Progress, *, tidy: bool = True, if_present: bool = False
    ) -> SealedRun:
        """Seal one run. The attestation goes beside it, unless a path is given.

        `tidy` removes stale temporary files beside the attestation. With `if_present`, a path in `add` may be absent.
        """
        path = attestation or attestation_beside(run)
        check_destination(path, [run])
        with attempting(f"seal {shown(run)}"):
            if run.is_file() and is_bundle(run):
                run.open("rb").close()  # If it cannot be read, that is the cause to give.
                raise CasCode.USAGE(
                    f"{shown(run)} is not a run's folder, tar or tar.gz.",
                    f"{UNPACK} To sign a bundle, use `evibag sign`.",
                )
            if not (self.all_files or attestation) and (found := marker_in(run)):
                refuse_container(run, found[1])
            sealed = self._check(run, path, progress, if_present)
        _attest(path, sealed.subjects, sealed.passed_over.values(), self.key, tidy)
        return replace(sealed, passed_over=_summarised(sealed.passed_over))

    def _check(self, run: Path, attestation: Path, progress: Progress, if_present: bool) -> SealedRun:
        """Read and check a run, and return what to attest. Its `passed_over` is not yet put in words."""
        with open_run(run) as files:
            name, data = find_marker(files) or ("", b"")
            marker = parse_marker(data, name) if name else None
            chosen = choose(run, files, self.add, self.all_files, if_present=if_present)
            reached, missing = self.trace(source_of(files), marker, sorted(chosen.paths - {name}), progress)
            # A secret that the producer binds stays a subject: the bundle then leaves it out, and discloses that.
            passed_over = chosen.passed_over | {path: SECRET for path, file in reached.items() if file.secret}
            added = [path for path, file in reached.items() if not (file.by_producer or file.secret)]
            for path in added:
                refuse_pointer_file(files, path, reached[path].size)
            signed = {path: (file.digest, file.size) for path, file in reached.items() if not file.secret}
            if marker:
                signed[name] = digest_of(data), len(data)
            if not signed:
                if self.all_files or (self.add and not if_present):
                    raise Code.SEAL_EMPTY(f"{shown(run)} holds nothing to seal.")
                raise Code.SEAL_EMPTY(f"{shown(run)} has no {' or '.join(NAMES)}, and no files were chosen.")
            # A checksum list that is a record's content describes files elsewhere, so it is not checked.
            captured = {path for path, file in reached.items() if file.captured}
            unchecked = check_lists(files, signed, captured | {name})
            unsealed = unsealed_files(run, files, signed)
        return SealedRun(
            run=run,
            attestation=attestation,
            signer=self.key.public.fingerprint,
            marker=signed[name][0] if marker else None,
            subjects={path: digest for path, (digest, _) in signed.items()},
            added=added,
            passed_over={path: why for path, why in sorted(passed_over.items()) if path not in signed},
            missing=missing,
            unchecked=unchecked,
            unsealed=unsealed,
            unsealed_logs=backend_logs(unsealed),
        )
