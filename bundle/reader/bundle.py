"""`Bundle`, which `evibag.open` returns: a run's bundle or a study, read in place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence.documents import RunStatus
from evibag.bundle.metadata.history import shipped_digest
from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.reader.contents import Contents, Document
from evibag.bundle.reader.names import Names, content_of, find, identity_of
from evibag.bundle.reader.storage import CLOSED, Storage
from evibag.bundle.report.words import why_not_included
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.head import Head
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.errors import CasCode, EvibagError, Exit, attempting, first_few, requiring, shown

if TYPE_CHECKING:
    import pyarrow


class Bundle(Contents):
    """An open bundle of one run or of a study. Get one from `evibag.open`, and close it or use it in a `with` block.

        with evibag.open("run.tar", Trust.of(keys="lab.pub")) as bundle:
            log = b"".join(bundle.cat("logs/gate.txt"))

    `root` is the digest that covers the whole bundle, and `envelope` is its parsed `bundle.json`. Every byte that is
    read is checked against the root. A method that meets changed bytes raises `EvibagError` (`bundle.damaged`).
    """

    def __init__(
        self, head: Head, storage: Storage, held: ExitStack, verified: Verified | None = None, compressed: bool = False
    ) -> None:
        super().__init__(head, storage, verified)
        self.compressed = compressed
        self.lazy = verified is None
        """True if only the root and the files that are read have been checked."""
        self._held = held.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the bundle's file and delete its temporary file, if any. Runs opened by `run` stay open."""
        self._held.close()
        self._storage = CLOSED
        # Drop the attributes that refer back to the bundle, so that it is freed without the cycle collector.
        for name in ("by_checksum", "names"):
            vars(self).pop(name, None)

    @cached_property
    def names(self) -> Names:
        """The paths and IDs that the bundle's files and documents had in the run."""
        return Names(self)

    @property
    def verified(self) -> Verified:
        """The result of verifying the whole bundle. Raises `EvibagError` (`usage`) if it was opened lazily."""
        if self._verified is None:
            raise CasCode.USAGE(
                "The bundle was opened lazily: what is read is checked, but it was not verified whole.",
                "Use its `root` and `envelope`, or open it without lazy=True.",
            )
        return self._verified

    def cat(self, name: str) -> Iterator[bytes]:
        """Return a file's bytes as an iterator of chunks.

        `name` is a path in the bundle or in the run, a digest or a prefix of one, or a document's ID. An evidence
        record's ID gives its content. Raises `EvibagError` if nothing has that name or the file was left out
        (`bundle.no-such-member`), or if several files have it (`usage`).
        """
        return self.stream(name) if self._find(name) else find(self.names, name).stream(self)

    @cached_property
    def _by_label(self) -> dict[str, RunRow]:
        return {row.label: row for row in self._runs}

    def run(self, label: str) -> Bundle:
        """Open and return the bundle of the study's run `label`, lazily if the study was. Close it separately.

        Raises `EvibagError` (`bundle.no-such-member`) if this is no study, or the study does not include that run.
        """
        if not self.envelope.runs:
            raise Code.NOT_IN_BUNDLE(f"There is no run {shown(label)}: this is one run's bundle.", "Give no label.")
        row = self._by_label.get(label)
        if row is None or row.root is None:
            cause = f"is {row.state}, and has no bundle: {why_not_included(row)}" if row else "is not in the study"
            raise Code.NOT_IN_BUNDLE(f"The run {shown(label)} {cause}.", "`evibag ls` lists a study's runs.")
        placed = self._require(paths.inner_path(row.root))
        with ExitStack() as held, attempting("read the study"):
            tar = self._storage.inner(placed.file.path, placed.offset, held)
            try:
                run = Bundle(tar.head(placed.file.size, Trust.pinned(row.root)), tar, held)
            except EvibagError as error:
                if error.exit_code == Exit.ENVIRONMENT:
                    raise
                # The study's root vouches for this one, so no key or pin of the caller's is at fault.
                raise Code.BUNDLE_DAMAGED(f"The run {shown(label)} was changed. {error.message}") from None
        if not self.lazy:
            # Verifying the study checked the run's bundle against its row.
            status = RunStatus(row.status, row.outcome) if row.status and row.outcome else None
            run._verified = Verified(run.root, run.envelope, run._tag_files, 0, (), True, (), status, row.run_id)
            run.lazy = False
        return run

    def rows_to_follow(self) -> Iterator[RunRow]:
        """Yield a study's rows as its next version must record them: each included run's has `shipped`.

        Format 1 does not record that field, so in a lazy study of that format each run's inventory is read.
        """
        for row in self._runs:
            if row.root and not row.shipped:
                with self.run(row.label) as run:
                    sealed = (member.digest for member in run.members() if member.role in paths.SOURCE_ROLES)
                    row = replace(row, shipped=shipped_digest(sealed))
            yield row

    def has_content(self, record: Document) -> bool:
        """Return whether `content(record)` can be read: False if the content is missing or was left out."""
        return content_of(self, record.value, record.member).is_here

    def content(self, record: Document) -> Iterator[bytes]:
        """Return the content of an evidence record from `documents`, inline or in a file, as an iterator of chunks.

        Raises `EvibagError` (`bundle.no-such-member`) if the content is missing or was left out.
        """
        return content_of(self, record.value, record.member).stream(self)

    @cached_property
    def _records(self) -> dict[str, list[Document]]:
        records = defaultdict(list)
        for record in self.documents(paths.RECORD):
            if identity := identity_of(record.value):
                records[identity.id].append(record)
        return dict(records)

    def evidence_of(self, measure: Document) -> dict[str, Document | None]:
        """Return the evidence records that a derived measure from `documents` cites, by ID.

        The value is None where the cited ID and version match no record, or several that differ.
        """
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
        """Return a Parquet table, such as "evidence_records", "runs", "content" or "tool_calls", as an Arrow table.

        Raises `EvibagError` if the bundle has no such table (`bundle.no-such-member`), or pyarrow is not installed.
        """
        placed = self.inventory.get(paths.table_path(name))
        if placed is None:
            raise self._no_table(name)
        with requiring("pyarrow", "Reading a table"):
            import pyarrow.parquet
        # Arrow's threads may let go of their input after Python has begun to exit, and abort the process if that takes
        # the GIL (apache/arrow 33975, 50482). So the bytes go, a chunk at a time, into memory that Arrow owns.
        buffer = pyarrow.allocate_buffer(placed.file.size)
        with pyarrow.FixedSizeBufferWriter(buffer) as writer:
            for chunk in self.stream(placed.file.path):
                writer.write(chunk)
        return pyarrow.parquet.ParquetFile(pyarrow.BufferReader(buffer)).read()

    def _no_table(self, name: str) -> EvibagError:
        """The error for a missing table. It lists the tables, and says how to add the projection."""
        files = (member.path.rpartition("/")[2] for member in self.members("projection"))
        tables = [file.removesuffix(".parquet") for file in files if file.endswith(".parquet")]
        hint = f"It has {', '.join(first_few(tables)) or 'none'}."
        command = "evibag study STUDY" if self.envelope.runs else "evibag export BUNDLE"
        if name == "tool_calls":
            hint += f" If it ships an OCSF log, `{command} TRUST -p ocsf -o NEW` makes a copy that has this one."
        elif not any(mapping.startswith("parquet@") for mapping in self.envelope.projections):
            hint += f" `{command} TRUST -p parquet -o NEW` makes a copy that has the tables of its documents."
        return Code.NOT_IN_BUNDLE(f"The bundle has no Parquet table {shown(name)}.", hint)
