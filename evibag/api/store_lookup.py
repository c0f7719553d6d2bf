"""Finding things in the store by what people know them by."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evibag.api.origins import is_bundle
from evibag.bundle import paths
from evibag.bundle.profiles import limits
from evibag.bundle.reader.opening import verify
from evibag.bundle.trust.rules import INTEGRITY_ONLY
from evibag.cas import gc, results
from evibag.cas.base.digest import Digest, digest_of, hex_of
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.base.named_files import read_bounded
from evibag.cas.base.streams import file_chunks
from evibag.cas.base.tree import Tree
from evibag.cas.store import Store
from evibag.pipeline.computing import reading
from evibag.stages.values import ports
from evibag.stages.values.sealed import Sealed
from evibag.stages.verify_seal.authenticate import attestation_beside, read_marker

_LEAST_PREFIX = len("sha256:") + 8


class Usage(NamedTuple):
    digest: Digest
    size: int
    used: float
    run_id: str | None = None


def usage(store: Store, *, by_run: bool) -> tuple[int, list[Usage]]:
    """The store's size, and what each run or each object takes of it, the latest first. Runs may share objects."""
    entries = list(gc.entries(store))
    objects = {entry.digest: Usage(entry.digest, entry.size, entry.used) for entry in entries if entry.digest}
    runs: dict[Digest, set[Usage]] = {}
    names: dict[Digest, str | None] = {}
    for result in results.all_results(store):
        runs.setdefault(result.origin[0], set()).update(filter(None, map(objects.get, result.objects)))
        if ports.SUMMARY.name in result.outputs:
            with suppress(EvibagError):
                names[result.origin[0]] = reading(store, result).value(ports.SUMMARY).run_id
    totals = (
        Usage(run, sum(item.size for item in own), max(item.used for item in own), names.get(run))
        for run, own in runs.items()
        if own
    )
    return sum(entry.size for entry in entries), sorted(
        totals if by_run else objects.values(), key=lambda row: -row.used
    )


def identity_of(store: Store, run: str) -> set[Digest]:
    """The digests by which the store knows a run, given its folder, a bundle of it, its seal's digest or a root."""
    path, found, records = Path(run), set[Digest](), list(results.all_results(store))
    if not path.exists():
        prefix = "sha256:" + run.strip().lower().removeprefix("sha256:")
        known = {
            digest for result in records for digest in (*result.origin, result.outputs.get(paths.ENVELOPE)) if digest
        }
        found.update(digest for digest in known if digest.startswith(prefix) and len(prefix) >= _LEAST_PREFIX)
        if len(found) != 1:
            raise CasCode.NOT_FOUND(
                f"{shown(run)} is no path, and not the digest of one run in the store.",
                "`evibag store ls` lists the runs.",
            )
    elif is_bundle(path):
        found.update(verify(path, INTEGRITY_ONLY).envelope.account.origin)
    else:
        with Tree(path) as tree:
            seals = [read_marker(tree)]
        if (attestation := attestation_beside(path)).exists():
            seals.append(read_bounded(attestation, limits.SEAL_BYTES))
        found.update(digest_of(data) for data in seals if data)
    # A run that was exported both by its marker and by an attestation goes by both.
    for result in records:
        if not found.isdisjoint((*result.origin, result.outputs.get(paths.ENVELOPE))):
            found.update(result.origin)
    return found


def contents_of(store: Store, digest_or_prefix: str) -> Iterator[bytes]:
    """An object's checked bytes, or those of a small sealed file inside a pack."""
    prefix = digest_or_prefix.strip().lower().removeprefix("sha256:")
    found = {entry.digest for entry in gc.entries(store) if entry.digest and hex_of(entry.digest).startswith(prefix)}
    if len(found) == 1:
        with store.open(found.pop()) as file:
            yield from file_chunks(file)
        return
    for result in results.all_results(store):
        if not found and ports.FILES.name in result.outputs and results.recall(store, result.parts.key):
            with Sealed(reading(store, result)) as sealed:
                packed = [
                    file for file in sealed.files() if hex_of(file.digest).startswith(prefix) and not file.omitted
                ]
                if len(packed) == 1:
                    yield sealed.read(packed[0])
                    return
    raise CasCode.NOT_FOUND(
        f"{len(found) or 'No'} objects in the store match {shown(digest_or_prefix)}.",
        "`evibag store ls --objects` and `evibag stage show` list digests.",
    )
