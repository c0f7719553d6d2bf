"""Finding things in the store by what people know them by."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from evibag.cas import gc, results
from evibag.cas.base.digest import Digest, hex_of
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.base.streams import file_chunks
from evibag.cas.store import Store
from evibag.pipeline.computing import reading
from evibag.stages.values import ports
from evibag.stages.values.sealed import Sealed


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
        if result.made_from:
            names[result.origin[0]] = "(a study)"
        elif ports.SUMMARY.name in result.outputs:
            with suppress(EvibagError):
                names[result.origin[0]] = reading(store, result).value(ports.SUMMARY).run_id
    totals = (
        Usage(run, sum(item.size for item in own), max(item.used for item in own), names.get(run))
        for run, own in runs.items()
        if own
    )
    rows = sorted(totals if by_run else objects.values(), key=lambda row: -row.used)
    return sum(entry.size for entry in entries), rows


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
