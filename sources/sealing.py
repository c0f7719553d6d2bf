"""Sealing runs: signing the digests of their files in an attestation, which is never overwritten.

Sealing the same files again with the same key changes nothing.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.evidence.places import tool_of
from evibag.bundle.metadata.limitations import PASSED_OVER_WORDS
from evibag.bundle.profiles import limits
from evibag.bundle.report.words import counted
from evibag.bundle.trust import dsse
from evibag.bundle.trust.keys import SigningKey
from evibag.cas.base.arguments import StrPath, read_bounded
from evibag.cas.base.create_once import check_destination, publish_bytes
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError, attempting, first_few, shown, unforeseen
from evibag.cas.base.streams import Progress, silent
from evibag.sources.choosing import backend_logs, path_in
from evibag.sources.codes import UNPACK
from evibag.sources.containers import marker_in, refuse_container
from evibag.sources.discovery import Failed, Found, discover, peek
from evibag.sources.run_files import ATTESTATION_SUFFIX, attestation_beside, is_bundle, open_run
from evibag.sources.subjects import Missing, Selection, Trace, select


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


@dataclass(frozen=True)
class Runs:
    """The runs that `runs_to_seal` found."""

    chosen: list[Found]
    """A run here that has an `error` is reported as failed."""
    passed_over: list[Path]
    """Folders and files that show no sign of a run, or have no marker."""


def runs_to_seal(sources: Sequence[Path], all_files: bool) -> Runs:
    """Find the runs in `sources`, at any depth. With `all_files`, folders that have no marker yet count too."""
    runs = Runs([], [])
    for source in sources:
        if source.name.endswith(ATTESTATION_SUFFIX):
            continue  # `runs/*` also matches earlier attestations.
        inside = discover([source], to_seal=True)
        # Only a bundle is skipped. What is neither a run nor a bundle is tried, and fails under its own name.
        found = [each for each in inside.found if each.marker or not peek(each.path)] + inside.expected
        if all_files:
            found += inside.unsealed
        if found:
            runs.chosen.extend(sorted(found, key=lambda run: run.path))
            runs.passed_over.extend(inside.passed_over + [run.path for run in inside.unsealed if not all_files])
        elif inside.unsealed:
            error = Code.SEAL_EMPTY("None of the runs in this folder has a marker.", "Seal them with --all.")
            runs.chosen.append(Found(source, source.name, error=error))
        else:
            runs.chosen.append(Found(source, source.name))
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


def _already_attests(path: Path, chosen: Selection, key: SigningKey) -> bool:
    """True if the file at `path` is this key's attestation of the same subjects.

    Its counts of files passed over may differ, since a Git commit or a file manager changes those and no evidence.
    """
    with suppress(EvibagError):
        earlier = dsse.parse_attestation(read_bounded(path, limits.SEAL_BYTES))
        return bool(earlier.signers([key.public])) and earlier.subjects(dsse.RUN_PREDICATE) == chosen.subjects
    return False


def _attest(path: Path, chosen: Selection, key: SigningKey, tidy: bool) -> None:
    """Sign the subjects and write the attestation to `path`, unless an equal one is there."""
    statement = dsse.statement(dsse.RUN_PREDICATE, chosen.subjects, passed_over=chosen.passed_over.values())
    try:
        publish_bytes(path, statement.signed_with(key).encode(), 0o444, tidy=tidy)
    except EvibagError as error:
        if error.code != CasCode.OUTPUT_EXISTS.code:
            raise
        if not (path.is_file() and _already_attests(path, chosen, key)):
            raise CasCode.OUTPUT_EXISTS(
                f"{shown(path)} already exists, and attests other files or has another signer.",
                "Move it away to seal the run anew, or write this one elsewhere with --attestation FILE.",
            ) from None


def _require_in_some_run(runs: Sequence[Found], add: Sequence[StrPath]) -> None:
    """Refuse a path in `add` that no run has.

    This comes before any run is signed: attestations are never overwritten, so a typing error would be costly.
    """
    lacking, unread = [os.fspath(path) for path in add], []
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
    add: Sequence[StrPath]
    all_files: bool

    def seal(self, run: Path, attestation: Path | None, progress: Progress) -> SealedRun:
        """Seal one run, which must have every path in `add`. The attestation goes beside it, unless a path is given."""
        return self._seal(run, attestation, progress, tidy=True, if_present=False)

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
                results.append(self._seal(run.path, None, silent, tidy=run.path.parent not in tidied, if_present=True))
                tidied.add(run.path.parent)
            except Exception as error:
                results.append(Failed(run.path, error if isinstance(error, EvibagError) else unforeseen(error)))
            progress("Sealing runs", len(results), len(runs))
        return results

    def _seal(
        self, run: Path, attestation: Path | None, progress: Progress, *, tidy: bool, if_present: bool
    ) -> SealedRun:
        path = attestation or attestation_beside(run)
        check_destination(path, [run])
        with attempting(f"seal {shown(run)}"):
            if run.is_file() and is_bundle(run):
                run.open("rb").close()  # If it cannot be read, that is the cause to give.
                raise CasCode.USAGE(
                    f"{shown(run)} is not a run's folder, tar or tar.gz.",
                    f"{UNPACK} To sign a bundle, use `evibag sign`.",
                )
            added = [os.fspath(path) for path in self.add]
            if not (self.all_files or attestation) and (found := marker_in(run)):
                refuse_container(run, found[1])
            chosen = select(self.trace, run, added, self.all_files, progress, if_present=if_present)
        _attest(path, chosen, self.key, tidy)
        return SealedRun(
            run=run,
            attestation=path,
            signer=self.key.public.fingerprint,
            marker=chosen.marker,
            subjects=chosen.subjects,
            added=chosen.added,
            passed_over=_summarised(chosen.passed_over),
            missing=chosen.missing,
            unchecked=chosen.unchecked,
            unsealed=chosen.unsealed,
            unsealed_logs=backend_logs(chosen.unsealed),
        )
