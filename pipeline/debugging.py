"""Looking into the store: what takes up its space, an object's bytes, and running a recorded stage again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evibag.bundle.codes import Code
from evibag.cas import gc, results
from evibag.cas.base.create_once import publish_folder
from evibag.cas.base.digest import Chunk, Digest
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.base.streams import file_chunks
from evibag.cas.results import Result
from evibag.cas.store import Store
from evibag.pipeline.executor import compute, defines, reading
from evibag.pipeline.stage_keys import as_of_today
from evibag.stages.values import ports
from evibag.stages.values.sealed import Sealed, archive_chunks
from evibag.stages.values.task import Task


class Usage(NamedTuple):
    """The bytes that a run or an object takes in the store, and when it was last used."""

    digest: Digest
    size: int
    used: float
    run_id: str | None = None


def usage(store: Store, *, by_run: bool) -> tuple[int, list[Usage]]:
    """Return the store's size, and the usage of each run or each object, the latest first. Runs may share objects."""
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
    """Yield the checked bytes of the object with this digest, or of a small sealed file that lies inside a pack."""
    prefix = "sha256:" + digest_or_prefix.strip().lower().removeprefix("sha256:")
    found = {entry.digest for entry in gc.entries(store) if entry.digest and entry.digest.startswith(prefix)}
    if len(found) == 1:
        with store.open(found.pop()) as file:
            yield from file_chunks(file)
        return
    for result in results.all_results(store):
        if not found and ports.FILES.name in result.outputs and results.recall(store, result.parts.key):
            with Sealed(reading(store, result)) as sealed:
                packed = [each for each in sealed.files() if each.digest.startswith(prefix) and not each.omitted]
                if len(packed) == 1:
                    yield sealed.read(packed[0])
                    return
    raise CasCode.NOT_FOUND(
        f"{len(found) or 'No'} objects in the store match {shown(digest_or_prefix)}.",
        "`evibag store ls --objects` and `evibag stage show` list digests.",
    )


def find(store: Store, name_or_key: str, key: str | None = None) -> Result:
    """Find a record by its key or a unique prefix, by its stage's name (the latest), or by both."""
    wanted, everything = name_or_key.strip().lower(), results.latest_first(store)
    named = [result for result in everything if wanted in (result.parts.name, result.parts.name.rpartition(":")[2])]
    if named and key is None:
        return named[0]
    prefix = wanted if key is None else key.strip().lower()
    found = [result for result in (everything if key is None else named) if result.parts.key.startswith(prefix)]
    if len(found) != 1:
        asked = " ".join(filter(None, (name_or_key, key)))
        raise Code.STAGE_UNKNOWN(f"{len(found) or 'No'} recorded stages match {shown(asked)}.")
    return found[0]


def _files(store: Store, outputs: Mapping[str, Digest]) -> Iterator[tuple[str, Iterable[Chunk]]]:
    """Yield each output's name and bytes. If one is a bundle's layout, also yield that bundle, as `bundle.tar`."""
    for name, digest in outputs.items():
        with store.open(digest) as file:
            yield name, file_chunks(file)
    if parts := list(Task(store, outputs).rows(ports.LAYOUT)):
        yield "bundle.tar", archive_chunks(store, parts, check=True)


def rerun(store: Store, record: Result, folder: Path | None = None) -> Result:
    """Run the installed code on a record's inputs, in this process, and write the outputs to `folder`, if given."""
    parts = as_of_today(record.parts)
    if parts.pure:
        computed = compute(store, parts)
    elif defines(parts.module, "run_alone"):
        computed = compute(store, parts, entry="run_alone", earlier=record)
    else:
        raise CasCode.USAGE(f"{parts.name} needs more than the store, so it runs only as part of an export.")
    if folder:
        publish_folder(folder, _files(store, computed.outputs))
    return computed
