"""The graph that makes a bundle again: from its own sealed bytes, from its run, or from a larger edition."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from evibag.api.bundle_origin import bundle_origin
from evibag.api.origins import is_bundle
from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import Member
from evibag.bundle.reader.members import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.report.words import counted
from evibag.bundle.trust.rules import INTEGRITY_ONLY
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.base.streams import Progress
from evibag.pipeline import export_graph
from evibag.pipeline.graph import Node
from evibag.pipeline.options import Options
from evibag.stages.attest.stage import Signer
from evibag.stages.publish.destination import Destination
from evibag.stages.values.settings import Choices
from evibag.stages.verify_seal.authenticate import read_marker
from evibag.stages.verify_seal.origin import Origin
from evibag.stages.verify_seal.run_files import RunFiles, open_run


@dataclass(frozen=True)
class RebuildGraph:
    """All that `reproduce` needs to know of a graph. Each function gives the node that ends one part of it."""

    rooted: Callable[[], Node]
    encoded: Callable[[Node, Signer | None], Node]
    published: Callable[[Node, Signer | None, str, Destination], Node]
    unseen: int
    """How many of the files that the bundle leaves out are not in the source either."""


def _omitted(bundle: Bundle) -> tuple[Digest, ...]:
    """What this edition chose to leave out. Keys are left out unasked, so that is decided again."""
    chosen = set(OMISSIONS) - {Limitation.SECRET_OMITTED.code}
    return tuple(sorted({row.digest for row in bundle.limitations() if row.code in chosen and row.digest}))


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
            _check_edition(original, large, source)
            yield large
        return
    with open_run(source) as run:
        if origin.seal.marker not in (None, read_marker(run)):
            raise _not_its_source(
                source, "is not the run that the bundle was made from: its marker differs or is absent"
            )
        yield run


def _graph(original: Bundle, origin: Origin) -> RebuildGraph:
    envelope, files = original.verified.envelope, origin.files

    def rooted() -> Node:
        return export_graph.rooted(origin, replace(Options.of(projections=envelope.projections), replayed=envelope))

    unseen = 0
    if isinstance(files, Bundle):
        unseen = sum(not isinstance(files.by_checksum.get(digest), Member) for digest in _omitted(original))
    return RebuildGraph(rooted, export_graph.encoded, export_graph.published, unseen)


@contextmanager
def rebuild_graph(original: Bundle, source: Path | None, progress: Progress) -> Iterator[RebuildGraph]:
    choices = Choices(withheld="include", omit_digests=_omitted(original))
    origin = replace(bundle_origin(original, Choices(), progress), choices=choices, proving=True)
    if source is None:
        yield _graph(original, origin)
        return
    with _source_files(original, origin, source, progress) as files:
        yield _graph(original, replace(origin, files=files, proving=isinstance(files, Bundle)))
