"""Rebuilding a bundle from its sealed bytes with an empty store, and comparing byte for byte.

This is the proof that the projections and the metadata follow from the evidence: `verify` shows only
that they are the ones that were signed. The releases and the revision that the bundle records are
replayed, so any others that give the same output pass.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from evibag.api.verdicts import Case, differences, newer_is_no_fault
from evibag.bundle.codes import Code
from evibag.bundle.profiles.registry import RULES
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import StrPath
from evibag.cas.base.digest import Digest, digest_of_chunks
from evibag.cas.base.errors import attempting
from evibag.cas.base.files import scratch, sweep
from evibag.cas.base.streams import Progress, ahead, read_chunks, reporting, silent
from evibag.cas.store import open_store
from evibag.pipeline import export_graph
from evibag.pipeline.executor import Executor, StageRun
from evibag.pipeline.output_paths import Output
from evibag.pipeline.rebuild import rebuild_graph
from evibag.pipeline.stage_keys import release_of
from evibag.releases import fetching
from evibag.releases.other_process import call_under
from evibag.stages.publish.destination import Destination
from evibag.stages.values import ports
from evibag.stages.values.sealed import archive_chunks


@dataclass(frozen=True)
class Written:
    path: Path
    digest: Digest
    identical: bool | None
    """Whether it equals the original file, as two compressions of one archive need not. None if that was no file."""


@dataclass(frozen=True)
class Reproduced:
    root: Digest
    digest: Digest
    """The SHA-256 of the uncompressed archive, which the original and the rebuilt one share."""
    compared: str
    """`file` if the original is that archive and no more. `archive` if it is compressed, unpacked or piped."""
    authenticated: bool
    signatures: int
    recorded: Mapping[str, str]
    """The releases that the bundle records, and as `rules` its revision."""
    used: Mapping[str, str]
    """Those that rebuilt it."""
    fetched: bool
    unseen: int
    """How many files the bundle leaves out whose bytes were not at hand, so that their classes were taken as stated."""
    written: Written | None
    stages: tuple[StageRun, ...]

    @property
    def path(self) -> Path | None:
        return self.written.path if self.written else None


@dataclass(frozen=True)
class Request:
    bundle: Path
    trust: Trust
    source: Path | None = None
    output: Output | None = None
    fetch_releases: bool = False

    def __post_init__(self) -> None:
        if self.fetch_releases and self.trust.unauthenticated:
            raise Code.TRUST_REQUIRED(
                "--fetch-releases does not take --unauthenticated.",
                "Give --trust KEY.pub or --pin ROOT: nothing is fetched for a bundle that nobody vouches for.",
            )


@contextmanager
def _private_folder() -> Iterator[Path]:
    temporary = Path(tempfile.gettempdir())
    sweep(temporary)
    with scratch(temporary, folder=True) as (folder, _):
        yield folder


def _written(path: Path, digest: Digest, original: Path) -> Written:
    if not original.is_file():
        return Written(path, digest, None)
    with original.open("rb") as file:
        return Written(path, digest, digest_of_chunks(ahead(read_chunks(file.fileno()))) == digest)


def _rebuild(original: Bundle, request: Request, compressed: bool, progress: Progress) -> Reproduced:
    verified, attestation, written = original.verified, original.attestation, None
    case = Case(verified, request.bundle, request.source)
    # The verifier has shown that this attestation's subject is the root, which the rebuilt one must equal first.
    signer = (lambda root: attestation) if attestation else None
    with ExitStack() as held:
        graph = held.enter_context(rebuild_graph(original, request.source, progress))
        store = held.enter_context(open_store(held.enter_context(_private_folder())))
        origin = verified.envelope.account.origin
        executor = held.enter_context(Executor(store, origin, progress=progress))
        with case.rebuilding():
            rooted = graph.rooted(store)
            root = executor.run(rooted).digest(ports.ENVELOPE)
        if root != original.root:
            raise case.verdict(differences(original, executor))
        last = export_graph.encoded(rooted, signer)
        parts = list(executor.run(last).rows(ports.LAYOUT))
        size = sum(part.size for part in parts)
        digest = digest_of_chunks(ahead(reporting(archive_chunks(store, parts), progress, "Comparing", size)))
        if digest != digest_of_chunks(ahead(original.archive(attestation))):
            raise case.verdict("The rebuilt archive has the same root, but other bytes.")
        if request.output:
            path = request.output.path_for(root, compressed)
            last = export_graph.published(
                rooted, signer, "zstd" if compressed else "none", Destination(lambda _: path, progress)
            )
            written = _written(path, executor.run(last).value(ports.PUBLISHED)[0], request.bundle)
        stages = executor.runs(last)
    recorded = verified.envelope.libraries
    whole = not compressed and request.bundle.is_file() and request.bundle.stat().st_size == size
    return Reproduced(
        root=root,
        digest=digest,
        compared="file" if whole else "archive",
        authenticated=verified.authenticated,
        signatures=verified.signatures,
        recorded={**recorded, "rules": str(verified.envelope.rules)},
        used={name: release_of(name) for name in recorded} | {"rules": str(RULES)},
        fetched=False,
        unseen=graph.unseen,
        written=written,
        stages=stages,
    )


def _rebuild_again(path: Path, request: Request, compressed: bool) -> Reproduced:
    """In the process that has the fetched releases."""
    with attempting("reproduce the bundle"), open_bundle(path, request.trust) as original:
        return replace(_rebuild(original, request, compressed, silent), fetched=True)


def _rebuild_under(other: fetching.Releases, original: Bundle, request: Request, progress: Progress) -> Reproduced:
    with _private_folder() as folder:
        path = request.bundle
        if path == Path("-") or not (path.is_file() or path.is_dir()):
            path = folder / "piped.tar"
            with path.open("wb") as copy:
                copy.writelines(original.archive(original.attestation))
        pinned = replace(request, trust=replace(request.trust, pins=frozenset({original.root})))
        return call_under(other, partial(_rebuild_again, path, pinned, original.compressed), folder, progress)


def rebuild(request: Request, progress: Progress) -> Reproduced:
    with newer_is_no_fault():
        original = open_bundle(request.bundle, request.trust, progress=progress)
    with original, attempting("reproduce the bundle"):
        if request.output:
            request.output.check(filter(None, (request.bundle, request.source)), original.compressed)
        Case(original.verified, request.bundle, request.source).require_a_writer()
        if request.fetch_releases and (other := fetching.not_installed(original.verified.envelope.libraries)):
            return _rebuild_under(other, original, request, progress)
        return _rebuild(original, request, original.compressed, progress)


def reproduce(
    bundle: StrPath,
    trust: Trust,
    *,
    run: StrPath | None = None,
    output: StrPath | None = None,
    fetch_releases: bool = False,
    progress: Progress = silent,
) -> Reproduced:
    """Rebuild `bundle` from its own sealed bytes, or from those of `run`: its run, or a larger edition.

        done = evibag.reproduce("trial-7.tar", Trust.of(keys="lab.pub"), fetch_releases=True)
        print(done.used)

    It needs no private key. With `fetch_releases`, another process rebuilds it under the releases that it records.
    Raises `EvibagError`: `reproduce.mismatch` if the bundle does not follow from its evidence, and
    `reproduce.other-releases` if that cannot be told with the installed releases.
    """
    source, destination = None if run is None else Path(run), None if output is None else Output.of(output)
    return rebuild(Request(Path(bundle), trust, source, destination, fetch_releases), progress)
