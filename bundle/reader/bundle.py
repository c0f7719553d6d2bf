"""An open bundle, read in place. Whatever is read is checked against the root, however the bundle was opened."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.documents import RunStatus
from evibag.bundle.metadata.limitations import OMISSIONS
from evibag.bundle.metadata.rows import LimitationRow, Member, RunRow, parse_limitations, parse_runs
from evibag.bundle.profiles import limits
from evibag.bundle.reader import finding
from evibag.bundle.reader.bag import HELD_BYTES, Bag, head_of
from evibag.bundle.reader.names import Names, identity_of
from evibag.bundle.reader.sealed_files import SealedFiles
from evibag.bundle.reader.storage import Slice
from evibag.bundle.report.words import why_not_included
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base import strict_json
from evibag.cas.base.errors import CasCode, EvibagError, Exit, attempting, first_few, requiring, shown
from evibag.cas.base.strict_json import Json

if TYPE_CHECKING:
    import pyarrow


_OUTCOME = "trial-outcome/v1"


class Document(NamedTuple):
    """One RAES document, with the member that holds it and, in an array file, its position."""

    member: Member
    position: int | None
    contract: str
    value: Json


class Bundle:
    """A run's bundle or a study, from `evibag.open`. Close it, or use it in a `with` block."""

    def __init__(self, bag: Bag, verified: Verified | None, compressed: bool, held: ExitStack) -> None:
        self.bag = bag
        self.root, self.envelope = bag.head.root, bag.head.envelope
        self.attestation = bag.head.attestation
        """The bundle's own attestation, as it is stored."""
        self.compressed = compressed
        self.lazy = verified is None
        """If so, the root is trusted and what is read is checked, but nothing is known of the rest."""
        self._verified = verified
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
    def by_checksum(self) -> Mapping[str, Member | LimitationRow]:
        """The sealed files, shipped or omitted, by every checksum that binds them."""
        return SealedFiles(self.bag.inventory, self.omitted)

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

    def files(self) -> Iterator[tuple[str, int]]:
        """The path and size of every file in the bag, tag files included, in the archive's order."""
        return ((extent.path, extent.size) for extent in self.bag)

    def members(self, *roles: str) -> Iterator[Member]:
        """The inventory: every file in `data/`, or those with one of these roles, by path."""
        rows = self.bag.inventory.near(*(f'"role":"{role}"' for role in roles))
        return (member for member, _ in rows if not roles or member.role in roles)

    def member(self, path: str) -> Member:
        if placed := self.bag.inventory.get(path):
            return placed.member
        raise Code.NOT_IN_BUNDLE(f"The bundle has no member {shown(path)}.")

    def stream(self, path: str) -> Iterator[bytes]:
        """A file's bytes, in chunks. If it was changed, this raises before the first, or above 8 MiB the last."""
        return self.bag.stream(path)

    def read(self, path: str) -> bytes:
        return b"".join(self.stream(path))

    def cat(self, name: str) -> Iterator[bytes]:
        """`stream`, by a path in the bundle or the run, a digest or its prefix, or an ID. A record's gives content."""
        return self.stream(name) if self.bag.get(name) else finding.find(self, name).stream(self)

    def archive(self, attestation: bytes | None) -> Iterator[bytes]:
        """The bundle as an uncompressed tar, with this attestation in place of its own. The caller checks it."""
        return self.bag.archive(attestation)

    @cached_property
    def _runs(self) -> tuple[RunRow, ...]:
        if self._verified:
            return self._verified.runs
        return tuple(parse_runs(self._rows(paths.RUNS), self.envelope.profile)) if self.envelope.runs else ()

    @cached_property
    def _by_label(self) -> dict[str, RunRow]:
        return {row.label: row for row in self._runs}

    def runs(self) -> tuple[RunRow, ...]:
        """A study's row for each run that was expected, by label."""
        return self._runs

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

    def _rows(self, path: str) -> Iterator[bytes]:
        """A file that is parsed as it comes. If that is before it can be checked, it is checked in a pass before."""
        if self.member(path).size > HELD_BYTES:
            deque(self.stream(path), 0)
        return self.stream(path)

    def limitations(self) -> Iterator[LimitationRow]:
        return parse_limitations(self._rows(paths.LIMITATIONS), self.envelope.profile)

    def omitted(self) -> Iterator[LimitationRow]:
        """The row of each sealed file that was left out."""
        if any(stated.code in OMISSIONS for stated in self.envelope.limitations):
            yield from (row for row in self.limitations() if row.code in OMISSIONS)

    def _whole(self, member: Member) -> bytes:
        limits.require(member.size, limits.DOCUMENT_BYTES, f"The size of {member.path}")
        return self.read(member.path)

    def _packaging(self, path: str, name: str) -> Json:
        data = self._whole(self.member(path))
        if not self.envelope.profile.shape(name).fullmatch(data.decode("latin-1")):
            raise Code.BUNDLE_MALFORMED(f"{path} does not follow its packaging schema.")
        return strict_json.parse(data)

    def dictionary(self) -> Json:
        """`data/dictionary.json`: the schema of each contract, and every column of each projection."""
        return self._packaging(paths.DICTIONARY, "dictionary")

    def validation(self) -> Json:
        """`data/validation.json`: each check, as passed, failed or not run."""
        return self._packaging(paths.VALIDATION, "validation")

    def documents(self, contract: str | None = None, *, holding: Sequence[bytes] = (b"",)) -> Iterator[Document]:
        """The RAES documents, or those whose `schema_version` is `contract`, in files `holding` one of these texts.

        Asked for evidence records, it also gives those inside a trial's outcome, at that document's position.
        """
        wanted = {contract, _OUTCOME} if contract == paths.RECORD else {contract}
        for member, _ in self.bag.inventory.near(*(name or '"raes/' for name in wanted)):
            if member.role.startswith("raes/") and not wanted.isdisjoint((None, *member.contracts)):
                data = self._whole(member)
                if not any(text in data for text in holding):
                    continue
                for each in self._parse(member, data):
                    if contract in (None, each.contract):
                        yield each
                    elif each.contract in wanted:
                        nested = documents.records_in(each.contract, each.value)
                        yield from (Document(member, each.position, paths.RECORD, record) for record in nested)

    def _parse(self, member: Member, data: bytes) -> list[Document]:
        try:
            found = documents.raes_documents(strict_json.parse_lenient(data), self.envelope.profile.contracts)
        except strict_json.JsonError as error:
            raise Code.BUNDLE_MALFORMED(f"{member.path} {error}.") from None
        return [Document(member, int(at[0]) if at else None, contract, value) for at, contract, value in found]

    def has_content(self, record: Document) -> bool:
        """False if a record's content was left out of this edition, or is missing."""
        return finding.content_of(self, record.value, record.member).is_here

    def content(self, record: Document) -> Iterator[bytes]:
        """Stream the content that an evidence record points to, or holds inline."""
        return finding.content_of(self, record.value, record.member).stream(self)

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
