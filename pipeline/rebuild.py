"""Making a bundle again in an empty store, and comparing it with the original byte for byte.

The sealed bytes come from the bundle itself, from its run, or from a larger edition. The releases and the rules
revision that the bundle records are replayed, so any others that give the same output pass.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.comparing import compare_members
from evibag.bundle.metadata.classes import Ground
from evibag.bundle.metadata.envelope import CATALOGUES, parse_envelope
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import Member, parse_members
from evibag.bundle.profiles.registry import RULES
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.report.words import counted
from evibag.bundle.trust.rules import INTEGRITY_ONLY
from evibag.bundle.verifier.deposit_check import is_deposit
from evibag.cas.base.digest import Digest, digest_of_chunks
from evibag.cas.base.errors import CasCode, EvibagError, Exit, first_few, shown, unforeseen
from evibag.cas.base.files import private_folder
from evibag.cas.base.streams import Progress, ahead, reporting, silent
from evibag.cas.store import open_store
from evibag.pipeline import export_graph
from evibag.pipeline.executor import Executor, StageRun, reading
from evibag.pipeline.options import Options
from evibag.pipeline.origins import bundle_origin
from evibag.pipeline.studies.collecting import Collector
from evibag.pipeline.studies.earlier import about_files, rows_of_source
from evibag.pipeline.studies.expected import Expected, Run
from evibag.pipeline.workers import Workers
from evibag.sources.discovery import discover, peek
from evibag.sources.run_files import RunFiles, is_bundle, open_run, read_marker
from evibag.stages.publish.destination import Destination
from evibag.stages.values import ports
from evibag.stages.values.sealed import archive_chunks
from evibag.stages.values.settings import Choices
from evibag.stages.verify_seal.origin import Origin

_ONE_RUN = "Give --from that run, or a larger edition of its bundle."
_ABOUT_A_SOURCE = {code.code for code in (Code.SOURCE_CHANGED, Code.SOURCE_ABSENT, CasCode.NOT_REGULAR)}


class MismatchError(Exception):
    """The rebuilt bundle differs from the original, or could not be made. The caller decides what that shows."""

    def __init__(self, finding: str, crash: Exception | None = None) -> None:
        super().__init__(finding)
        self.crash = crash
        """The unexpected exception that stopped the rebuild, if one did."""


class Rebuilt(NamedTuple):
    """A rebuild that gave the original's bytes."""

    digest: Digest
    """The SHA-256 of the uncompressed archive."""
    size: int
    unseen: int
    """How many of the files that the bundle leaves out were not in the source either."""
    written: Digest | None
    """The SHA-256 of the file that was written, if one was."""
    stages: tuple[StageRun, ...]


def rebuild_and_compare(
    original: Bundle, source: Path | None, output: Path | None, compress: str, progress: Progress
) -> Rebuilt:
    """Rebuild `original`, from `source` if given, and write it to any `output`. Raise `MismatchError` if it differs."""
    attestation, written = original.attestation, None
    # Reuse the original attestation: it signs the original root, and the rebuilt root must equal that.
    signer = (lambda root: attestation) if attestation else None
    # What the bundle omits is given by digest, run by run.
    asked = Options.of(projections=set(original.envelope.projections) - CATALOGUES, withheld="include")
    options, expected = replace(asked, replayed=original.envelope), None
    with ExitStack() as held:
        if original.verified.is_study:
            expected, unseen = _expected_runs(original, source, held, progress)
        else:
            origin = held.enter_context(_origin(original, source, source or Path(), progress))
            omitted = origin.choices.omit_digests
            rows = map(origin.files.by_checksum.get, omitted) if isinstance(origin.files, Bundle) else ()
            unseen = sum(not isinstance(row, Member) for row in rows)
        store = held.enter_context(open_store(held.enter_context(private_folder())))
        executor = held.enter_context(Executor(store, original.envelope.account.origin, progress=progress))
        with _refusal_as_mismatch(source):
            if expected:
                collection = Collector(store, options, Workers(), None, {}, progress).collect(expected)
                graph = collection.graph(about_files([original]), options, incomplete=False)
            else:
                graph = export_graph.rooted(origin, options)
            root = executor.run(graph.inventory).digest(ports.ENVELOPE)
        if root != original.root:
            raise MismatchError(_differences(original, executor))
        last = export_graph.encoded(graph, signer)
        parts = list(executor.run(last).rows(ports.LAYOUT))
        size = sum(part.size for part in parts)
        digest = digest_of_chunks(ahead(reporting(archive_chunks(store, parts), progress, "Comparing", size)))
        if digest != digest_of_chunks(ahead(original.archive(attestation))):
            raise MismatchError("The rebuilt archive has the same root, but other bytes.")
        if output:
            last = export_graph.published(graph, signer, compress, Destination(lambda _: output, progress))
            written = executor.run(last).value(ports.PUBLISHED).digest
        return Rebuilt(digest, size, unseen, written, executor.runs(last))


@contextmanager
def _refusal_as_mismatch(source: Path | None) -> Iterator[None]:
    """Count a failure to rebuild as a difference, unless it is a fault of the machine or of `source`."""
    try:
        yield
    except EvibagError as error:
        if error.exit_code == Exit.ENVIRONMENT or (source and error.code in _ABOUT_A_SOURCE):
            raise
        raise MismatchError(f"It could not be rebuilt: {error.message} [{error.code}]") from None
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise MismatchError(f"It could not be rebuilt: {unforeseen(error).message}", error) from None


def _differences(original: Bundle, executor: Executor) -> str:
    """Describe each member that differs, with the stage and the releases that rebuilt it."""
    made, envelope = executor.made, parse_envelope(executor.made.read(ports.ENVELOPE))
    changes = compare_members(original.members(), parse_members(made.blocks(ports.INVENTORY), envelope.profile))
    kinds = {
        "differs": changes.changed,
        "was not rebuilt": changes.removed,
        "is new": changes.added,
        "has another row": changes.relabelled,
    }
    stages = [(reading(executor.store, result), result.parts) for result in executor.results.values()]
    listed_by = {member.path: stage for task, stage in stages for member in task.rows(ports.MEMBERS)}
    _, last = stages[-1]
    gatherer = next((stage for task, stage in stages if task.has(ports.FILES)), last)
    lines = []
    for path, how in [(path, how) for how, found in kinds.items() for path in found] or [(paths.ENVELOPE, "differs")]:
        # A member that no stage lists is a sealed file if a digest is in its path, and otherwise the inventory's own.
        stage = listed_by.get(path) or (gatherer if re.search("[0-9a-f]{64}", path) else last)
        releases = [f"{name} {release}" for name, release in stage.libraries.items() if name in envelope.libraries]
        lines.append(f"{path} {how} (stage {', '.join([stage.name, *releases])})")
    return "\n  ".join([f"The rebuilt root is {made.digest(ports.ENVELOPE)}, not {original.root}:", *first_few(lines)])


def _omitted(bundle: Bundle) -> tuple[Digest, ...]:
    """The files that this edition chose to omit. Private keys are omitted unasked, so a rebuild finds those."""
    chosen = set(OMISSIONS) - {Limitation.SECRET_OMITTED.code}
    return tuple(sorted({row.digest for row in bundle.limitations() if row.code in chosen and row.digest}))


def _not_its_source(source: Path, cause: str) -> EvibagError:
    return Code.NOT_REPRODUCED(f"{shown(source)} {cause}.", "Check the path given to --from.")


def _check_edition(small: Bundle, large: Bundle, source: Path) -> None:
    """Require `large` to be an edition of the same run that has every file that `small` ships or names."""
    if set(small.verified.envelope.account.origin).isdisjoint(large.verified.envelope.account.origin):
        raise _not_its_source(source, "is not an edition of the bundle's run: it has another seal")
    shipped = (member for member in small.members() if member.role in paths.SOURCE_ROLES)
    lacking = [member.path for member in shipped if not isinstance(large.by_checksum.get(member.digest), Member)]
    lacking += (digest for digest in _omitted(small) if digest not in large.by_checksum)
    if lacking:
        raise Code.NOT_IN_BUNDLE(
            f"{shown(source)} lacks {counted(len(lacking), 'file')} of the bundle's, such as {lacking[0]}.",
            "Give --from the run, or an edition that ships all that this one does. Are the two the wrong way round?",
        )


@contextmanager
def _source_files(original: Bundle, origin: Origin, source: Path, progress: Progress) -> Iterator[RunFiles | Bundle]:
    """Open `--from` for one run. It needs no trust input, since every byte is checked against the original's seal."""
    if not source.exists() and source != Path("-"):
        raise CasCode.NOT_FOUND(f"There is no run or bundle {shown(source)}.")
    if is_bundle(source):
        try:
            large = open_bundle(source, INTEGRITY_ONLY, progress=progress)
        except EvibagError as error:
            raise EvibagError(
                error.code, f"--from {shown(source)}: {error.message}", error.hint, error.exit_code
            ) from None
        with large:
            if large.envelope.runs:
                raise CasCode.USAGE(f"{shown(source)} is a study, and the bundle is one run's.", _ONE_RUN)
            _check_edition(original, large, source)
            yield large
        return
    if [found.path for found in discover([source]).found] != [source]:
        raise CasCode.USAGE(f"{shown(source)} is a folder of runs, and the bundle is one run's.", _ONE_RUN)
    with open_run(source) as run:
        if origin.seal.marker not in (None, read_marker(run)):
            raise _not_its_source(
                source, "is not the run that the bundle was made from: its marker differs or is absent"
            )
        yield run


@contextmanager
def _origin(original: Bundle, source: Path | Bundle | None, name: Path, progress: Progress) -> Iterator[Origin]:
    """Yield the original's seal and choices, with the files of `source` or its own. Messages call the source `name`."""
    # What is withheld because of another run is taken as stated, since that run may have been refused.
    elsewhere = {row.digest for row in original.by_checksum.values() if row.digest and row.ground == Ground.ANOTHER_RUN}
    choices = Choices(withheld="include", omit_digests=_omitted(original), withheld_elsewhere=tuple(sorted(elsewhere)))
    origin = replace(bundle_origin(original, Choices(), progress), choices=choices, proving=True)
    if isinstance(source, Path):
        with _source_files(original, origin, source, progress) as files:
            yield replace(origin, files=files, proving=isinstance(files, Bundle))
    elif source:
        _check_edition(original, source, name)
        yield replace(origin, files=source)
    else:
        yield origin


@contextmanager
def _member_origin(study: Bundle, label: str, source: Path | Bundle | None, name: Path) -> Iterator[Origin]:
    with (
        study.run(label) as run,
        source.run(label) if isinstance(source, Bundle) else nullcontext(source) as own,
        _origin(run, own, name, silent) as origin,
    ):
        yield origin


def _left_out(study: Bundle) -> int:
    return sum(total.omitted for total in study.verified.envelope.classes)


def _expected_runs(study: Bundle, source: Path | None, held: ExitStack, progress: Progress) -> tuple[Expected, int]:
    """List a study's runs for a rebuild, and count the omitted files that `source` does not have either.

    Each run is rebuilt from its own bundle, or from the run with its label in a larger edition or a folder.
    """
    labels, unseen = [row.label for row in study.runs() if row.root], _left_out(study)
    sources: Mapping[str, Path | Bundle | None] = dict.fromkeys(labels)
    if source and (head := peek(source / paths.DEPOSITED if is_deposit(source) else source)) and head.envelope.runs:
        large = held.enter_context(open_bundle(source, INTEGRITY_ONLY, progress=progress))
        sources, unseen = {row.label: large for row in large.runs() if row.root}, min(unseen, _left_out(large))
    elif source:
        sources, unseen = {normalize("NFC", found.label): found.path for found in discover([source]).found}, 0
    if source and (absent := [label for label in labels if label not in sources]):
        raise _not_its_source(source, f"has no run with the label {shown(absent[0])}")
    runs = [Run(label, partial(_member_origin, study, label, sources[label], source or Path())) for label in labels]
    # Without an omitted document, a file may be classed more strictly. That must not spread to the other runs.
    classed_together = bool(unseen) and study.envelope.rules == RULES
    expected = Expected(runs, carried=list(rows_of_source(study)), classed_together=classed_together)
    return replace(expected, previous=study.envelope.previous, files_at=study.envelope.files_at), unseen
