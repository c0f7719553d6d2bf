"""The graph that makes a bundle again: from its own sealed bytes, from its run, or from a larger edition."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unicodedata import normalize

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import Ground
from evibag.bundle.metadata.envelope import CATALOGUE, Envelope
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import Member
from evibag.bundle.profiles.registry import RULES
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.report.words import counted
from evibag.bundle.trust.rules import INTEGRITY_ONLY
from evibag.bundle.verifier.deposit_check import is_deposit
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.base.streams import Progress, silent
from evibag.cas.store import Store
from evibag.pipeline import export_graph, study_graph
from evibag.pipeline.graph import Node
from evibag.pipeline.options import Options
from evibag.pipeline.origins import bundle_origin
from evibag.pipeline.studies.collecting import Collector, Expectation, Wanted
from evibag.pipeline.studies.expected import about_files, replay_lacking
from evibag.pipeline.workers import Workers
from evibag.sources.discovery import discover, peek
from evibag.sources.run_files import RunFiles, is_bundle, open_run, read_marker
from evibag.stages.collect.about import Added
from evibag.stages.collect.runs import Runs
from evibag.stages.values.settings import Choices
from evibag.stages.verify_seal.origin import Origin

_ONE_RUN = "Give --from that run, or a larger edition of its bundle."


@dataclass(frozen=True)
class RebuildGraph:
    """All that `reproduce` needs to know of a graph. It ends as every graph does."""

    rooted: Callable[[Store], Node]
    unseen: int
    """How many of the files that the bundle leaves out are not in the source either."""


def _omitted(bundle: Bundle) -> tuple[Digest, ...]:
    """What this edition chose to leave out. Keys are left out unasked, so that is decided again."""
    chosen = set(OMISSIONS) - {Limitation.SECRET_OMITTED.code}
    return tuple(sorted({row.digest for row in bundle.limitations() if row.code in chosen and row.digest}))


def _by_other_runs(bundle: Bundle) -> tuple[Digest, ...]:
    """What is withheld because of another run. That run may have been refused, so this is taken as stated."""
    rows = bundle.by_checksum.values()
    return tuple(sorted({row.digest for row in rows if row.digest and row.ground == Ground.ANOTHER_RUN}))


def _not_its_source(source: Path, cause: str) -> EvibagError:
    return Code.NOT_REPRODUCED(f"{shown(source)} {cause}.", "Check the path given to --from.")


def _check_edition(small: Bundle, large: Bundle, source: Path) -> None:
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
    """The original's seal is the authority, and every byte is checked against it, so a source needs no trust."""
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


def _unseen(original: Bundle, origin: Origin) -> int:
    files = origin.files
    if not isinstance(files, Bundle):
        return 0
    return sum(not isinstance(files.by_checksum.get(digest), Member) for digest in _omitted(original))


def _options(envelope: Envelope) -> Options:
    return replace(Options.of(projections=set(envelope.projections) - {CATALOGUE}), replayed=envelope)


@contextmanager
def _origin(original: Bundle, source: Path | Bundle | None, name: Path, progress: Progress) -> Iterator[Origin]:
    choices = Choices(withheld="include", omit_digests=_omitted(original), withheld_elsewhere=_by_other_runs(original))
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


@contextmanager
def _study_graph(study: Bundle, source: Path | None, progress: Progress) -> Iterator[RebuildGraph]:
    """Each run is rebuilt from its own bundle, or from the run with its label in a larger edition or a folder."""
    expected, options = Expectation(), _options(study.verified.envelope)
    replay_lacking(study, expected)
    labels = [row.label for row in study.runs() if row.root]
    with ExitStack() as held:
        sources: Mapping[str, Path | Bundle | None] = dict.fromkeys(labels)
        unseen = _left_out(study)
        if source and (head := peek(source / paths.DEPOSITED if is_deposit(source) else source)) and head.envelope.runs:
            large = held.enter_context(open_bundle(source, INTEGRITY_ONLY, progress=progress))
            sources, unseen = {row.label: large for row in large.runs() if row.root}, min(unseen, _left_out(large))
        elif source:
            sources, unseen = {normalize("NFC", found.label): found.path for found in discover([source]).found}, 0
        # In an edition a class may have risen for want of an omitted document, and that does not reach other runs.
        expected.classed_together = bool(unseen) and study.envelope.rules == RULES
        if source and (absent := [label for label in labels if label not in sources]):
            raise _not_its_source(source, f"has no run with the label {shown(absent[0])}")
        expected.wanted += (
            Wanted(label, partial(_member_origin, study, label, sources[label], source or Path())) for label in labels
        )

        def rooted(store: Store) -> Node:
            collector = Collector(expected, options, Workers(), store, None, progress, {})
            whole = partial(collector.require_whole, incomplete=False)
            return study_graph.rooted(Runs(collector.collect), Added(about_files(study)), options, whole)

        yield RebuildGraph(rooted, unseen)


@contextmanager
def rebuild_graph(original: Bundle, source: Path | None, progress: Progress) -> Iterator[RebuildGraph]:
    if original.verified.is_study:
        with _study_graph(original, source, progress) as graph:
            yield graph
        return
    with _origin(original, source, source or Path(), progress) as origin:
        envelope = original.verified.envelope
        yield RebuildGraph(lambda store: export_graph.rooted(origin, _options(envelope)), _unseen(original, origin))
