"""Looking at one recorded stage, and running it alone on its recorded inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cas import results
from cas.create_once import publish_folder
from cas.digest import Chunk
from cas.errors import CasCode, shown
from cas.results import KeyParts, Result
from cas.store import Store
from cas.streams import file_chunks, silent
from pipeline.graph import ATTEST, ENCODE, PUBLISH, VERIFY_SEAL
from pipeline.keys import Node, differences, key_parts
from pipeline.runner import compute
from stages.bundle.codes import Code
from stages.encode.layout import LAYOUT, archive_chunks, load_layout
from stages.task import Outputs

_NOT_ALONE = {ATTEST: "needs the signer", PUBLISH: "writes the bundle"}


@dataclass(frozen=True)
class Rerun:
    recorded: Result
    outputs: Outputs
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


def _run(store: Store, record: Result, parts: KeyParts) -> tuple[Outputs, float]:
    if parts.name != VERIFY_SEAL:
        outputs, _, seconds = compute(store, parts)
        return outputs, seconds
    from stages.sealed import Sealed
    from stages.verify_seal.gather import gather
    from stages.verify_seal.sources import StoredSource

    with Sealed(store, record.outputs) as sealed:
        outputs, _, seconds = compute(store, parts, lambda task: gather(task, StoredSource(sealed), silent))
    return outputs, seconds


def _files(store: Store, stage: str, outputs: Outputs) -> Iterator[tuple[str, Iterable[Chunk]]]:
    """The outputs, and with a layout the archive that it describes."""
    for name, digest in outputs.items():
        with store.open(digest) as file:
            yield name, file_chunks(file)
    if stage == ENCODE:
        parts = load_layout(store.read(outputs[LAYOUT]))
        for digest in {part.digest for part in parts}:
            store.open(digest).close()
        yield "bundle.tar", archive_chunks(store, parts)


def rerun(store: Store, record: Result, folder: Path | None = None) -> Rerun:
    """Run today's code on a record's inputs, in this process. The record is left as it is."""
    before = record.parts
    if before.name in _NOT_ALONE:
        raise CasCode.USAGE(f"{before.name} {_NOT_ALONE[before.name]}, so it runs only as part of an export.")
    parts = key_parts(
        Node(before.name, before.parameters["module"], (), tuple(before.libraries), before.parameters), before.inputs
    )
    outputs, seconds = _run(store, record, parts)
    if folder:
        publish_folder(folder, _files(store, before.name, outputs))
    return Rerun(record, outputs, seconds, differences(before, parts))
