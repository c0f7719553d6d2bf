"""Walking the export graph for one source: the pure stages through the runner, and the three that touch the world.

A warm run gives the verdict and the bytes of a cold one. A recorded closure is reused only after the
run's folder has been compared with its witness, and a damaged object is dropped and rebuilt.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from cas import results
from cas.digest import Digest, digest_of
from cas.errors import CasCode, EvibagError, Exit
from cas.objects import Blob
from cas.results import KeyParts, Result
from cas.store import Store
from cas.streams import Progress, reporting
from cas.tree import Tree
from pipeline.graph import ATTEST, ENCODE, INVENTORY, PUBLISH, VALIDATE, VERIFY_SEAL, export_graph
from pipeline.job import Options
from pipeline.origins import Origin
from pipeline.runner import Beside, Runner, compute
from stages.bundle import paths
from stages.bundle.envelope import Envelope, parse_envelope
from stages.bundle.runs import RunStatus
from stages.bundle.trust import Trust
from stages.encode.layout import LAYOUT, archive_chunks, load_layout
from stages.verify_seal.seal_inputs import inputs_of
from stages.verify_seal.witness import Witness

Signer = Callable[[Digest], bytes]
"""Gives the attestation for a root."""

Value = TypeVar("Value")
_ATTEMPTS = 4


class Build:
    def __init__(self, origin: Origin, options: Options, signed: bool, runner: Runner) -> None:
        self.origin = origin
        self.options = options
        self.runner = runner
        self.store = runner.store
        self.graph = export_graph(options.projections, origin.withheld, signed, options.compress)

    def output(self, stage: str, name: str) -> Digest:
        return self.runner.results[stage].outputs[name]

    @property
    def root(self) -> Digest:
        return self.output(INVENTORY, paths.ENVELOPE)

    def envelope(self) -> Envelope:
        return parse_envelope(self.store.read(self.root))

    def status(self) -> RunStatus | None:
        status = json.loads(self.store.read(self.output(VERIFY_SEAL, "closure.json")))["status"]
        return status and RunStatus(*status)

    def seal_parts(self) -> KeyParts:
        inputs = {name: digest_of(data) for name, data in inputs_of(self.origin.seal).items()}
        return self.runner.parts(self.graph[VERIFY_SEAL], inputs | self.origin.replayed)

    def recall_closure(self, parts: KeyParts) -> Result | None:
        """The recorded closure, if the source still is what it was gathered from."""
        result, tree = self.runner.recall(parts), self.origin.files
        if result is None or not isinstance(tree, Tree):
            return result
        before = Digest(result.notes["witness"])
        witness = Witness(self.store.read(before))
        updated = witness.recheck(tree)
        if updated:
            after = self.store.put(witness.encode())
            result = replace(
                result, objects=sorted({*result.objects, after} - {before}), notes={**result.notes, "witness": after}
            )
            results.record(self.store, result)
        return None if updated is None else result

    def _verify_seal(self) -> None:
        started, parts, files = time.perf_counter(), self.seal_parts(), self.origin.files
        if result := self.recall_closure(parts):
            self.runner.reuse(result, time.perf_counter() - started)
            return
        before = results.load(self.store, parts.key)
        if isinstance(files, Tree) and (self.runner.recheck or not before):
            self.runner.expect(self.graph[VALIDATE])
        from stages.verify_seal.gather import gather
        from stages.verify_seal.sources import BundleSource, RunSource

        source = RunSource(files) if isinstance(files, Tree) else BundleSource(files)
        kept = [self.store.put(data) for data in inputs_of(self.origin.seal).values()]
        outputs, objects, _ = compute(self.store, parts, lambda task: gather(task, source, self.runner.progress))
        notes: dict[str, str] = {}
        if isinstance(source, RunSource):
            kept.append(self.store.put(source.witness.encode()))
            notes = {"witness": kept[-1], "found": source.witness.found()}
        # Content that came or went is another source, not another output from the same one.
        same_source = before is None or before.notes.get("found") == notes.get("found")
        objects = sorted({*objects, *kept})
        self.runner.record(parts, outputs, objects, time.perf_counter() - started, notes, comparable=same_source)

    def inventory(self) -> Digest:
        """Run the graph as far as the root, and return it."""
        self._verify_seal()
        self.runner.run(node for node in self.graph.values() if node.name != ENCODE)
        return self.root

    def encode(self, signer: Signer | None) -> None:
        if signer:
            started = time.perf_counter()
            digest = self.store.put(signer(self.root))
            parts = self.runner.parts(self.graph[ATTEST], {"signer/attestation": digest})
            self.runner.record(parts, {paths.ATTESTATION: digest}, [digest], time.perf_counter() - started)
        self.runner.run(self.graph.values())

    def tar(self, label: str) -> Iterator[bytes]:
        parts = load_layout(self.store.read(self.output(ENCODE, LAYOUT)))
        return reporting(
            archive_chunks(self.store, parts), self.runner.progress, label, sum(part.size for part in parts)
        )

    def publish(self, path: Path, tidy: bool) -> Blob:
        from stages.bundle import zstd
        from stages.publish.output import write_again, write_bundle

        started, parts = time.perf_counter(), self.runner.parts(self.graph[PUBLISH])
        chunks = zstd.compress(self.tar("Writing")) if self.options.compress == "zstd" else self.tar("Writing")
        if passed := self.runner.recall(parts):
            blob, existed = Blob(Digest(passed.notes["digest"]), int(passed.notes["size"])), path.exists()
            write_again(chunks, path, blob, tidy=tidy)
            self.runner.reuse(passed, time.perf_counter() - started, cached=existed)
            return blob
        blob, _ = write_bundle(chunks, path, Trust.pinned(self.root), tidy=tidy)
        self.runner.record(
            parts, {}, [], time.perf_counter() - started, {"digest": blob.digest, "size": str(blob.size)}
        )
        return blob

    def _drop_damaged(self) -> bool:
        objects = {digest for result in self.runner.results.values() for digest in result.objects}
        return not all([self.store.is_sound(digest) for digest in objects])  # noqa: C419 (each must be checked)

    def healing(self, work: Callable[[], Value]) -> Value:
        """Do `work`, starting again if it fails because of the store."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return work()
            except EvibagError as error:
                # The archive's parts are read unchecked, so their damage shows as some failure of the verifier.
                suspect = ENCODE in self.runner.results and error.exit_code != Exit.ENVIRONMENT
                if error.code == CasCode.STORE_DAMAGED.code:
                    self._drop_damaged()
                elif not (suspect and self._drop_damaged()):
                    raise
            self.runner.results.clear()
        return work()


@contextmanager
def building(
    origin: Origin, options: Options, store: Store, *, signed: bool, beside: Beside, progress: Progress
) -> Iterator[Build]:
    with Runner(store, origin.seal.account.origin, recheck=options.recheck, beside=beside, progress=progress) as runner:
        yield Build(origin, options, signed, runner)
