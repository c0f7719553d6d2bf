"""The operator's sealing step: attesting a run. Sealing the same files again with the same key changes nothing."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.bundle.evidence.places import tool_of
from evibag.bundle.metadata.limitations import PASSED_OVER_WORDS
from evibag.bundle.profiles import limits
from evibag.bundle.report.words import counted
from evibag.bundle.trust import dsse
from evibag.bundle.trust.keys import Passphrase, SigningKey, load_signing_key
from evibag.cas.base.arguments import StrPath, one_or_many, read_bounded
from evibag.cas.base.create_once import check_destination, publish_bytes
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError, attempting, first_few, shown, unforeseen
from evibag.cas.base.streams import Progress, silent
from evibag.pipeline.export import Failed
from evibag.pipeline.origins import UNPACK
from evibag.sources.choosing import backend_logs, path_in
from evibag.sources.containers import marker_in, refuse_container
from evibag.sources.discovery import Found, discover, peek
from evibag.sources.run_files import ATTESTATION_SUFFIX, attestation_beside, is_bundle, open_run
from evibag.sources.subjects import Missing, Selection, select
from evibag.stages.verify_seal.sealing import files_to_seal


@dataclass(frozen=True)
class SealedRun:
    run: Path
    attestation: Path
    signer: str
    marker: Digest | None
    subjects: Mapping[str, Digest]
    added: list[str]
    """The files that only this attestation binds. A bundle discloses them as sealed after the run."""
    passed_over: Mapping[str, str]
    """Each with its reason. Another tool's folder is one entry, whose path ends in `/`."""
    missing: list[Missing]
    """What was already gone. A bundle discloses it."""
    unchecked: list[str]
    """The producer's lists that checked nothing, being empty or in a form that is not known."""
    unsealed: list[str]
    """Every file of the run that is not attested, passed over or not. A folder that cannot be listed ends in `/`."""
    unsealed_logs: list[str]
    """The backend's logs among them."""


@dataclass(frozen=True)
class Runs:
    """What a batch is to seal."""

    chosen: list[Found]
    """One that has an error is refused with it."""
    passed_over: list[Path]


def _tools_folder(path: str) -> str | None:
    steps = path.split("/")
    return next((f"{'/'.join(steps[: n + 1])}/" for n, step in enumerate(steps[:-1]) if tool_of(step)), None)


def _summarised(passed_over: Mapping[str, str]) -> dict[str, str]:
    counts = Counter(
        (_tools_folder(path) or path, PASSED_OVER_WORDS.get(why, why)) for path, why in passed_over.items()
    )
    return {path: f"{why} ({counted(n, 'file')})" if path.endswith("/") else why for (path, why), n in counts.items()}


def _already_attests(path: Path, chosen: Selection, key: SigningKey) -> bool:
    """What was passed over may differ: a commit, or a look at the folder, changes that and no evidence."""
    with suppress(EvibagError):
        earlier = dsse.parse_attestation(read_bounded(path, limits.SEAL_BYTES))
        return bool(earlier.signers([key.public])) and earlier.subjects(dsse.RUN_PREDICATE) == chosen.subjects
    return False


def _attest(path: Path, chosen: Selection, key: SigningKey, tidy: bool) -> None:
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


def _seal_with(
    run: Path,
    key: SigningKey,
    add: Iterable[StrPath],
    all_files: bool,
    attestation: Path | None,
    progress: Progress,
    *,
    tidy: bool = True,
    if_present: bool = False,
) -> SealedRun:
    path = attestation or attestation_beside(run)
    check_destination(path, [run])
    with attempting(f"seal {shown(run)}"):
        if run.is_file() and is_bundle(run):
            run.open("rb").close()  # If it cannot be read, that is the cause to give.
            raise CasCode.USAGE(
                f"{shown(run)} is not a run's folder, tar or tar.gz.", f"{UNPACK} To sign a bundle, use `evibag sign`."
            )
        added = [os.fspath(path) for path in add]
        if not (all_files or attestation) and (found := marker_in(run)):
            refuse_container(run, found[1])
        chosen = select(files_to_seal, run, added, all_files, progress, if_present=if_present)
    _attest(path, chosen, key, tidy)
    return SealedRun(
        run=run,
        attestation=path,
        signer=key.public.fingerprint,
        marker=chosen.marker,
        subjects=chosen.subjects,
        added=chosen.added,
        passed_over=_summarised(chosen.passed_over),
        missing=chosen.missing,
        unchecked=chosen.unchecked,
        unsealed=chosen.unsealed,
        unsealed_logs=backend_logs(chosen.unsealed),
    )


def seal(
    run: StrPath,
    key: StrPath,
    *,
    add: StrPath | Iterable[StrPath] = (),
    all_files: bool = False,
    attestation: StrPath | None = None,
    passphrase: Passphrase = None,
    progress: Progress = silent,
) -> SealedRun:
    """Check a run's marker and its whole closure, and attest them in `RUN.dsse.json`, beside the folder or archive.

        evibag.seal("runs/trial-7", "lab", add=["mcp-side/ocsf.jsonl"])

    `all_files` attests every regular file but private keys, `.env` files and other tools' files, and needs no marker.
    """
    given = None if attestation is None else Path(attestation)
    return _seal_with(Path(run), load_signing_key(Path(key), passphrase), one_or_many(add), all_files, given, progress)


def runs_to_seal(sources: Sequence[Path], all_files: bool) -> Runs:
    """The runs in `sources`. With `all_files` those that have no marker yet count too."""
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


def _require_in_some_run(runs: Sequence[Found], add: Sequence[StrPath]) -> None:
    """This comes before any run is signed: an attestation is never overwritten, so a typing error would be costly."""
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


def seal_each(
    runs: Runs, key: SigningKey, add: Sequence[StrPath], all_files: bool, progress: Progress
) -> list[SealedRun | Failed]:
    """Each path in `add` is sealed in the runs that have it, and at least one must."""
    if not all(run.error for run in runs.chosen):
        _require_in_some_run(runs.chosen, add)
    results: list[SealedRun | Failed] = []
    tidied = set()
    for run in runs.chosen:
        try:
            if run.error:
                raise run.error
            tidy = run.path.parent not in tidied
            results.append(_seal_with(run.path, key, add, all_files, None, silent, tidy=tidy, if_present=True))
            tidied.add(run.path.parent)
        except Exception as error:
            results.append(Failed(run.path, error if isinstance(error, EvibagError) else unforeseen(error)))
        progress("Sealing runs", len(results), len(runs.chosen))
    return results


def seal_many(
    runs: StrPath | Iterable[StrPath],
    key: StrPath,
    *,
    add: StrPath | Iterable[StrPath] = (),
    all_files: bool = False,
    passphrase: Passphrase = None,
    progress: Progress = silent,
) -> list[SealedRun | Failed]:
    """Seal runs, or the runs at any depth in folders of them. One bad run does not stop the rest.

        failed = [each for each in evibag.seal_many("runs", "lab") if isinstance(each, evibag.Failed)]

    Each path in `add` is sealed in the runs that have it. If none has, this raises `EvibagError` and seals nothing.
    """
    signing_key, added = load_signing_key(Path(key), passphrase), one_or_many(add)
    chosen = runs_to_seal([Path(run) for run in one_or_many(runs)], all_files)
    return seal_each(chosen, signing_key, added, all_files, progress)
