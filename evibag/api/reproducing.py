"""Rebuilding a bundle from its sealed bytes with an empty store, and comparing byte for byte.

This is the proof that the projections and the metadata follow from the evidence: `verify` shows only
that they are the ones that were signed.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from evibag.api.bundle_origin import bundle_origin
from evibag.api.comparing import compare_members, differing
from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.metadata.rows import parse_members
from evibag.bundle.reader.members import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.create_once import check_destination
from evibag.cas.base.digest import Digest, digest_of_chunks
from evibag.cas.base.errors import EvibagError, attempting, first_few, shown
from evibag.cas.base.named_files import StrPath
from evibag.cas.base.scratch import scratch, sweep
from evibag.cas.base.streams import Progress, ahead, reporting, silent
from evibag.cas.base.tree import Tree
from evibag.cas.results import Result
from evibag.cas.store import open_store
from evibag.pipeline import export_graph
from evibag.pipeline.computing import reading
from evibag.pipeline.executor import Executor, StageRun
from evibag.pipeline.options import Options
from evibag.pipeline.pools.second_worker import Beside
from evibag.stages.publish.destination import Destination
from evibag.stages.values import ports
from evibag.stages.values.layout import archive_chunks
from evibag.stages.values.settings import Choices
from evibag.stages.verify_seal.authenticate import read_marker


@dataclass(frozen=True)
class Reproduced:
    root: Digest
    digest: Digest
    """The SHA-256 of the uncompressed archive, which the original and the rebuilt one share."""
    authenticated: bool
    signatures: int
    path: Path | None
    stages: tuple[StageRun, ...]


def _makers(executor: Executor) -> Callable[[str], Result]:
    """Tells which node made the member at a path: one that lists it, else the gatherer or the root's own."""
    made = [(reading(executor.store, result), result) for result in executor.results.values()]
    listed = {member.path: result for task, result in made for member in task.rows(ports.MEMBERS)}
    gatherer, last = next(result for task, result in made if task.has(ports.FILES)), made[-1][1]
    return lambda path: listed.get(path) or (gatherer if re.search("[0-9a-f]{64}", path) else last)


def _mismatch(bundle: Bundle, executor: Executor) -> EvibagError:
    made, maker_of = executor.made, _makers(executor)
    envelope = parse_envelope(made.read(ports.ENVELOPE))
    changes = compare_members(bundle.members(), parse_members(made.blocks(ports.INVENTORY), envelope.profile))
    recorded = bundle.verified.envelope.libraries
    releases = differing(recorded, envelope.libraries)
    kinds = {
        "differs": changes.changed,
        "was not rebuilt": changes.removed,
        "is new": changes.added,
        "has another row": changes.relabelled,
    }
    lines = []
    for path, how in [(path, how) for how, found in kinds.items() for path in found] or [(paths.ENVELOPE, "differs")]:
        parts = maker_of(path).parts
        behind = [f"{name} {recorded[name]}" for name in parts.libraries if name in recorded]
        lines.append(f"{path} {how} (stage {', '.join([parts.name, *behind])})")
    lines = first_few(lines)
    lines += [
        f"{name}: the bundle has {was or 'none'}, and {now or 'none'} is installed"
        for name, (was, now) in releases.items()
    ]
    # The names are this release's own, so a bundle cannot put another package in the line.
    install = " ".join(f"{name}=={was}" for name, (was, now) in releases.items() if was and now)
    return Code.NOT_REPRODUCED(
        "\n  ".join([f"The rebuilt root is {made.digest(ports.ENVELOPE)}, not {bundle.root}:", *lines]),
        install and f"Install the releases that made it, and try again: pip install {install}",
    )


def rebuild(
    bundle: StrPath, trust: Trust, run: StrPath | None, output: StrPath | None, beside: Beside, progress: Progress
) -> Reproduced:
    path = None if output is None else Path(output)
    if path:
        check_destination(path, [Path(bundle), *([Path(run)] if run else [])])
    with ExitStack() as held, attempting("reproduce the bundle"):
        original = held.enter_context(open_bundle(bundle, trust, progress=progress))
        envelope, origin = original.verified.envelope, bundle_origin(original, Choices(), progress)
        if run is not None:
            tree = held.enter_context(Tree(Path(run)))
            if origin.seal.marker not in (None, read_marker(tree)):
                raise Code.NOT_REPRODUCED(
                    f"{shown(run)} is not the run that the bundle was made from: its seal.json differs or is absent.",
                    "Check the path given to --from.",
                )
            origin = replace(origin, files=tree)
        sweep(Path(tempfile.gettempdir()))
        store = held.enter_context(open_store(held.enter_context(scratch(Path(tempfile.gettempdir()), folder=True))[0]))
        options = Options.of(projections=envelope.projections)
        executor = held.enter_context(Executor(store, envelope.account.origin, beside=beside, progress=progress))
        inventory, attestation = export_graph.rooted(origin, options), original.attestation
        if executor.run(inventory).digest(ports.ENVELOPE) != original.root:
            raise _mismatch(original, executor)
        # The verifier has shown that this attestation's subject is the root, which is now the rebuilt one too.
        signer = (lambda root: attestation) if attestation else None
        parts = list(executor.run(last := export_graph.encoded(inventory, signer)).rows(ports.LAYOUT))
        rebuilt = reporting(archive_chunks(store, parts), progress, "Comparing", sum(part.size for part in parts))
        digest = digest_of_chunks(ahead(rebuilt))
        if digest != digest_of_chunks(ahead(original.archive(attestation))):
            raise Code.NOT_REPRODUCED("The rebuilt archive has the same root, but other bytes.")
        if path:
            compress, destination = "zstd" if original.compressed else "none", Destination(lambda root: path, progress)
            executor.run(last := export_graph.published(inventory, signer, compress, destination))
        stages = executor.runs(last)
    return Reproduced(
        original.root, digest, original.verified.authenticated, original.verified.signatures, path, stages
    )


def reproduce(
    bundle: StrPath,
    trust: Trust,
    *,
    run: StrPath | None = None,
    output: StrPath | None = None,
    progress: Progress = silent,
) -> Reproduced:
    """Rebuild `bundle` from its own sealed bytes, or from those of `run`. It needs no private key.

    Raises `EvibagError` with the code `reproduce.mismatch`, naming what differs and why.
    """
    return rebuild(bundle, trust, run, output, "thread", progress)
