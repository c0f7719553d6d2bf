"""An open bundle, read in place. Whatever is read is checked against the root, however the bundle was opened."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Self

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import RunStatus
from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.reader.bag import Bag, head_of
from evibag.bundle.reader.contents import Contents, Document
from evibag.bundle.reader.names import Names, content_of, find, identity_of
from evibag.bundle.reader.storage import Slice
from evibag.bundle.report.words import why_not_included
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.errors import CasCode, EvibagError, Exit, attempting, first_few, requiring, shown

if TYPE_CHECKING:
    import pyarrow


class Bundle(Contents):
    """A run's bundle or a study, from `evibag.open`. Close it, or use it in a `with` block."""

    def __init__(self, bag: Bag, verified: Verified | None, compressed: bool, held: ExitStack) -> None:
        super().__init__(bag, verified)
        self.attestation = bag.head.attestation
        """The bundle's own attestation, as it is stored."""
        self.compressed = compressed
        self.lazy = verified is None
        """If so, the root is trusted and what is read is checked, but nothing is known of the rest."""
        self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()
        self.bag.storage = Slice(-1, 0)
        # These refer back to the bundle, and a study's thousands of runs must not wait for the collector.
        for name in ("by_checksum", "names"):
            vars(self).pop(name, None)

    @cached_property
    def names(self) -> Names:
        """What the run called its files and documents."""
        return Names(self)

    @property
    def verified(self) -> Verified:
        """What the verification of the whole bundle established. A lazily opened one has had none, and raises."""
        if self._verified is None:
            raise CasCode.USAGE(
                "The bundle was opened lazily: what is read is checked, but it was not verified whole.",
                "Use its `root` and `envelope`, or open it without lazy=True.",
            )
        return self._verified

    def cat(self, name: str) -> Iterator[bytes]:
        """`stream`, by a path in the bundle or the run, a digest or its prefix, or an ID. A record's gives content."""
        return self.stream(name) if self.bag.get(name) else find(self.names, name).stream(self)

    def archive(self, attestation: bytes | None) -> Iterator[bytes]:
        """The bundle as an uncompressed tar, with this attestation in place of its own. The caller checks it."""
        return self.bag.archive(attestation)

    @cached_property
    def _by_label(self) -> dict[str, RunRow]:
        return {row.label: row for row in self._runs}

    def run(self, label: str) -> Bundle:
        """Open the bundle of one of a study's runs, lazily if the study was. It has a life of its own: close it too."""
        if not self.envelope.runs:
            raise Code.NOT_IN_BUNDLE(f"There is no run {shown(label)}: this is one run's bundle.", "Give no label.")
        row = self._by_label.get(label)
        if row is None or row.root is None:
            cause = f"is {row.state}, and has no bundle: {why_not_included(row)}" if row else "is not in the study"
            raise Code.NOT_IN_BUNDLE(f"The run {shown(label)} {cause}.", "`evibag ls` lists a study's runs.")
        extent = self.bag.extent(paths.inner_path(row.root))
        with ExitStack() as held, attempting("read the study"):
            tar = self.bag.storage.inner(extent.path, extent.offset, extent.size)
            held.callback(os.close, tar.descriptor)
            try:
                bag = Bag(head_of(tar, extent.size, Trust.pinned(row.root)), tar)
            except EvibagError as error:
                if error.exit_code == Exit.ENVIRONMENT:
                    raise
                # The study's root vouches for this one, so no key or pin of the caller's is at fault.
                raise Code.BUNDLE_DAMAGED(f"The run {shown(label)} was changed. {error.message}") from None
            return Bundle(bag, None if self.lazy else _verified_within(bag, row), False, held)

    def has_content(self, record: Document) -> bool:
        """False if a record's content was left out of this edition, or is missing."""
        return content_of(self, record.value, record.member).is_here

    def content(self, record: Document) -> Iterator[bytes]:
        """Stream the content that an evidence record points to, or holds inline."""
        return content_of(self, record.value, record.member).stream(self)

    @cached_property
    def _records(self) -> dict[str, list[Document]]:
        records = defaultdict(list)
        for record in self.documents(paths.RECORD):
            if identity := identity_of(record.value):
                records[identity.id].append(record)
        return dict(records)

    def evidence_of(self, measure: Document) -> dict[str, Document | None]:
        """The records that a derived measure cites, by ID. None is for an ID and version that fit none, or several."""
        cited, found = measure.value.get("source_evidence_refs"), {}
        if type(cited) is not list:
            return {}
        for reference in cited:
            if type(reference) is dict and type(name := reference.get("ref_id")) is str:
                named = self._records.get(name, []) if reference.get("ref_kind") == "evidence-record" else []
                fits = [
                    each for each in named if reference.get("ref_version") in (None, each.value.get("record_version"))
                ]
                found[name] = fits[0] if fits and all(each.value == fits[0].value for each in fits) else None
        return found

    def table(self, name: str) -> pyarrow.Table:
        """A Parquet table, such as `evidence_records`, `runs`, `content` or `tool_calls`."""
        placed = self.bag.inventory.get(paths.table_path(name))
        if placed is None:
            raise self._no_table(name)
        with requiring("pyarrow", "Reading a table"):
            import pyarrow.parquet
        # Arrow's threads may let go of their input after Python has begun to exit, and abort the process if that takes
        # the GIL (apache/arrow 33975, 50482). So the bytes go, a chunk at a time, into memory that Arrow owns.
        buffer = pyarrow.allocate_buffer(placed.member.size)
        with pyarrow.FixedSizeBufferWriter(buffer) as writer:
            for chunk in self.stream(placed.member.path):
                writer.write(chunk)
        return pyarrow.parquet.ParquetFile(pyarrow.BufferReader(buffer)).read()

    def _no_table(self, name: str) -> EvibagError:
        files = (member.path.rpartition("/")[2] for member in self.members("projection"))
        tables = [file.removesuffix(".parquet") for file in files if file.endswith(".parquet")]
        hint = f"It has {', '.join(first_few(tables)) or 'none'}."
        command = "evibag study STUDY" if self.envelope.runs else "evibag export BUNDLE"
        if name == "tool_calls":
            hint += f" If it ships an OCSF log, `{command} TRUST -p ocsf -o NEW` makes a copy that has this one."
        elif not any(mapping.startswith("parquet@") for mapping in self.envelope.projections):
            hint += f" `{command} TRUST -p parquet -o NEW` makes a copy that has the tables of its documents."
        return Code.NOT_IN_BUNDLE(f"The bundle has no Parquet table {shown(name)}.", hint)


def _verified_within(bag: Bag, row: RunRow) -> Verified:
    """The study's verification took in the bundle that has this root, and found that it says what its row does."""
    status = RunStatus(row.status, row.outcome) if row.status and row.outcome else None
    return Verified(bag.head.root, bag.head.envelope, bag.tag_files, 0, (), True, (), status, row.run_id)
