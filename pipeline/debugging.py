"""Looking at one recorded stage, and running it alone on its recorded inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle.codes import Code
from evibag.cas import results
from evibag.cas.base.create_once import publish_folder
from evibag.cas.base.digest import Chunk, Digest
from evibag.cas.base.errors import CasCode, shown
from evibag.cas.base.streams import file_chunks
from evibag.cas.results import Result
from evibag.cas.store import Store
from evibag.pipeline.computing import can, compute
from evibag.pipeline.stage_keys import as_of_today, differences
from evibag.stages.values import ports
from evibag.stages.values.sealed import archive_chunks
from evibag.stages.values.task import Task


@dataclass(frozen=True)
class Rerun:
    recorded: Result
    outputs: Mapping[str, Digest]
    seconds: float
    changes: list[str]
    """How the code and the libraries differ from those that made the record."""

    @property
    def differing(self) -> list[str]:
        return self.recorded.differing(self.outputs)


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
    """The outputs, and with a layout the archive that it describes."""
    for name, digest in outputs.items():
        with store.open(digest) as file:
            yield name, file_chunks(file)
    if parts := list(Task(store, outputs).rows(ports.LAYOUT)):
        for digest in {part.digest for part in parts}:
            store.open(digest).close()
        yield "bundle.tar", archive_chunks(store, parts)


def rerun(store: Store, record: Result, folder: Path | None = None) -> Rerun:
    """Run today's code on a record's inputs, in this process. The record is left as it is."""
    parts = as_of_today(record.parts)
    if parts.pure:
        computed = compute(store, parts)
    elif can(parts.module, "run_alone"):
        computed = compute(store, parts, entry="run_alone", earlier=record)
    else:
        raise CasCode.USAGE(f"{parts.name} needs more than the store, so it runs only as part of an export.")
    if folder:
        publish_folder(folder, _files(store, computed.outputs))
    return Rerun(record, computed.outputs, computed.seconds, differences(record.parts, parts))
