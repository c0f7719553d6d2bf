"""Rebuilding a bundle from its sealed bytes with an empty store, and comparing byte for byte.

This is the proof that the projections and the metadata follow from the evidence: `verify` shows only
that they are the ones that were signed.
"""

from __future__ import annotations

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from cas.create_once import check_destination
from cas.digest import Digest, digest_of_chunks
from cas.errors import EvibagError, attempting, shown
from cas.scratch import scratch, sweep
from cas.store import open_store
from cas.streams import Progress, ahead, file_chunks, silent
from cas.tree import Tree
from pipeline.build import Build, building
from pipeline.comparing import compare_members, differing
from pipeline.graph import INVENTORY, VALIDATE, VERIFY_SEAL
from pipeline.job import Options
from pipeline.origins import bundle_origin
from pipeline.runner import Beside, StageRun
from stages.bundle import paths
from stages.bundle.codes import Code
from stages.bundle.mappings import select
from stages.bundle.opening import open_bundle
from stages.bundle.reader import Bundle
from stages.bundle.rows import parse_members
from stages.bundle.trust import StrPath, Trust
from stages.verify_seal.authenticate import read_marker

_NAMED = 20


@dataclass(frozen=True)
class Reproduced:
    root: Digest
    digest: Digest
    """The SHA-256 of the uncompressed archive, which the original and the rebuilt one share."""
    authenticated: bool
    signatures: int
    path: Path | None
    stages: tuple[StageRun, ...]


def _stage_of(path: str) -> str:
    if path.startswith("data/projections/"):
        return f"project:{path.split('/')[2]}"
    if path == paths.VALIDATION or path.startswith("data/schemas/raes"):
        return VALIDATE
    return VERIFY_SEAL if path.startswith(("data/backend/", "data/content/", "data/raes/", "data/seal/")) else INVENTORY


def _mismatch(bundle: Bundle, build: Build) -> EvibagError:
    with build.store.open(build.output(INVENTORY, paths.INVENTORY)) as rebuilt:
        changes = compare_members(bundle.members(), parse_members(file_chunks(rebuilt)))
    recorded = bundle.verified.envelope.libraries
    releases = differing(recorded, build.envelope().libraries)
    kinds = {
        "differs": changes.changed,
        "was not rebuilt": changes.removed,
        "is new": changes.added,
        "has another row": changes.relabelled,
    }
    lines = []
    for path, how in [(path, how) for how, found in kinds.items() for path in found] or [(paths.ENVELOPE, "differs")]:
        node = build.graph.get(stage := _stage_of(path))
        behind = [f"{name} {recorded[name]}" for name in (node.libraries if node else ()) if name in recorded]
        lines.append(f"{path} {how} (stage {', '.join([stage, *behind])})")
    lines[_NAMED:] = [f"and {len(lines) - _NAMED:,} more"] * (len(lines) > _NAMED)
    lines += [
        f"{name}: the bundle has {was or 'none'}, and {now or 'none'} is installed"
        for name, (was, now) in releases.items()
    ]
    # The names are this release's own, so a bundle cannot put another package in the line.
    install = " ".join(f"{name}=={was}" for name, (was, now) in releases.items() if was and now)
    return Code.NOT_REPRODUCED(
        "\n  ".join([f"The rebuilt root is {build.root}, not {bundle.root}:", *lines]),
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
        envelope, origin = original.verified.envelope, bundle_origin(original)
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
        options = Options(select(envelope.projections), compress="zstd" if original.compressed else "none")
        attestation = original.attestation
        build = held.enter_context(
            building(origin, options, store, signed=bool(attestation), beside=beside, progress=progress)
        )
        if build.inventory() != original.root:
            raise _mismatch(original, build)
        # The verifier has shown that this attestation's subject is the root, which is now the rebuilt one too.
        build.encode((lambda root: attestation) if attestation else None)
        digest = digest_of_chunks(ahead(build.tar("Comparing")))
        if digest != digest_of_chunks(ahead(original.archive(attestation))):
            raise Code.NOT_REPRODUCED("The rebuilt archive has the same root, but other bytes.")
        if path:
            build.publish(path, tidy=True)
        stages = tuple(build.runner.runs[name] for name in build.graph if name in build.runner.runs)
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
