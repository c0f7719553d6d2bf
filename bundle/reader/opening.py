"""Opening a bundle, verified whole or lazily, and `verify --deep`. Trust is checked before any member is read."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.archive import zstd
from evibag.bundle.archive.containers import Archive, Folder, uncompressed
from evibag.bundle.codes import Code
from evibag.bundle.evidence.schema_check import compile_schema
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.ranges import FileRanges, Ranges, SeekableTar, StreamedTar, buffered
from evibag.bundle.reader.storage import (
    HEAD_BYTES,
    STDIN,
    Download,
    Slice,
    Unpacked,
    is_unpacked,
    open_tar,
    open_url,
    verify_stored,
)
from evibag.bundle.trust.rules import Trust, load_public_keys
from evibag.bundle.verifier.head import Head, read_head
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base import strict_json
from evibag.cas.base.arguments import StrPath, Url, path_or_url
from evibag.cas.base.errors import CasCode, attempting, shown
from evibag.cas.base.streams import Progress, passing_to, read_chunks, silent
from evibag.cas.base.strict_json import Json
from evibag.cas.base.tree import Tree


def open_bundle(
    bundle: StrPath,
    trust: Trust,
    *,
    lazy: bool = False,
    trust_source: StrPath | Iterable[StrPath] = (),
    progress: Progress = silent,
) -> Bundle:
    """Verify a run's bundle or a study, and return it as a `Bundle` that is read without unpacking.

        with evibag.open("run.tar", Trust.of(keys="lab.pub")) as bundle:
            records = bundle.table("evidence_records")

    `bundle`, `trust`, `trust_source` and `progress` are as for `evibag.verify`. With `lazy`, only the root, the
    inventory and the files that you then read are checked, and `trust_source` cannot be used; from a URL, only those
    are fetched. Otherwise a bundle that is compressed, piped or at a URL is copied to a private temporary file.

    Raises `EvibagError` if the bundle cannot be read, fails verification, or does not satisfy `trust`.
    """
    path, source_keys = path_or_url(bundle), load_public_keys(trust_source)
    if lazy and source_keys:
        raise CasCode.USAGE("Checking a run's own attestation takes the whole bundle.", "Leave out lazy=True.")
    with ExitStack() as held, attempting(f"read {shown(path)}"):
        if lazy:
            return _open_lazily(path, trust, progress, held)
        found, storage, compressed = verify_stored(path, trust, source_keys, progress, held, keep=True)
        tags = found.tag_files
        head = Head(tags.attestation, tags.envelope, found.root, found.envelope, found.signatures, found.signers)
        return Bundle(head, storage, held, found, compressed)


def _open_lazily(path: Path | Url, trust: Trust, progress: Progress, held: ExitStack) -> Bundle:
    """Check only a bundle's root against `trust`. Its files are fetched and expanded as they are read."""
    if isinstance(path, Url):
        remote = held.enter_context(open_url(path, progress, whole=False))
        if remote.seekable and remote.size:
            return _open_ranges(remote, remote.size, trust, held, is_remote=True)
        return _open_stream(remote.read(0), trust, held, is_remote=True)
    if is_unpacked(path):
        folder = Folder(held.enter_context(Tree(path, links=True)), path)
        return Bundle(read_head(folder, trust), Unpacked(folder), held)
    file = held.enter_context(open_tar(path))
    if path == STDIN or not file.seekable():
        return _open_stream(read_chunks(file.fileno()), trust, held)
    return _open_ranges(FileRanges(file.fileno()), os.fstat(file.fileno()).st_size, trust, held, is_remote=False)


def _open_ranges(file: Ranges, size: int, trust: Trust, held: ExitStack, *, is_remote: bool) -> Bundle:
    """Lazily open a file of `size` bytes that allows random access."""
    if not zstd.is_compressed(b"".join(file.read(0, len(zstd.MAGIC)))):
        tar = Slice.of(buffered(file, size, held) if is_remote else file, held)
        return Bundle(tar.head(size, trust), tar, held)

    def expanded() -> Iterator[bytes]:
        return zstd.decompress(file.read(0, size))

    # Expanding a local file twice is cheaper than copying it, but a second download is not.
    again = None if is_remote else expanded
    if (table := zstd.read_seek_table(file.read, size)) is None:
        return _open_stream(file.read(0, size), trust, held, is_remote=is_remote, again=again)
    seekable = SeekableTar(file, table, StreamedTar(expanded(), again, held), held)
    tar = Slice.of(seekable, held)
    return Bundle(tar.head(table.tar_bytes, trust, seekable.tail), tar, held, None, True)


def _open_stream(
    file: Iterator[bytes],
    trust: Trust,
    held: ExitStack,
    *,
    is_remote: bool = False,
    again: Callable[[], Iterator[bytes]] | None = None,
) -> Bundle:
    """Lazily open a file that can only be read in order. `again` restarts its tar."""
    chunks, compressed = uncompressed(file)
    first: list[bytes] = []
    size = 0

    def remember(chunk: bytes) -> None:
        # Keep what `read_head` consumes, to replay it. Only the diagnosis of a failure reads past this bound.
        nonlocal size
        if size < HEAD_BYTES:
            first.append(chunk)
            size += len(chunk)

    head = read_head((Download if is_remote else Archive)(passing_to(chunks, remember)), trust)
    return Bundle(head, Slice.of(StreamedTar(chain(first, chunks), again, held), held), held, None, compressed)


def verify_deeply(
    bundle: StrPath, trust: Trust, trust_source: StrPath | Iterable[StrPath], progress: Progress
) -> Verified:
    """Verify a bundle, and then check its documents, or those of each run of a study, against its own schemas."""
    with open_bundle(bundle, trust, trust_source=trust_source, progress=progress) as opened:
        checked = 0 if opened.envelope.runs else check_documents(opened)
        for row in opened.runs():
            if row.root:
                with opened.run(row.label) as run:
                    checked += check_documents(run)
        return replace(opened.verified, deep=checked)


def _compiled_schemas(bundle: Bundle) -> dict[str, list[Callable[[Json], bool]]]:
    """Compile the schemas that the bundle carries, by contract."""
    schemas = defaultdict(list)
    try:
        for entry in bundle.dictionary()["contracts"]:
            schemas[entry["contract"]].append(compile_schema(bundle.read_bounded(bundle.member(entry["schema"]))))
    except (strict_json.JsonError, ValueError):
        raise Code.BUNDLE_MALFORMED(f"A schema that {paths.DICTIONARY} names cannot be used offline.") from None
    return schemas


def check_documents(bundle: Bundle) -> int:
    """Check each document against the bundle's schemas, and return how many had a schema.

    Raises `bundle.nonconforming` if one fails and no limitation discloses that.
    """
    schemas, checked = _compiled_schemas(bundle), 0
    codes = (Limitation.NONCONFORMING.code, Limitation.NOT_VALIDATED.code)
    disclosed = {(row.source, (row.at or "").split("/")[:2][-1]) for row in bundle.limitations() if row.code in codes}
    whole_files = {source for source, _ in disclosed}
    for document in bundle.documents():
        digest, tests = document.member.digest, schemas.get(document.contract, ())
        checked += bool(tests)
        if document.position is None and digest in whole_files:
            continue
        if document.position is not None and (digest, str(document.position)) in disclosed:
            continue
        try:
            conforms = any(test(document.value) for test in tests)
        except ValueError:
            conforms = False
        if not conforms:
            raise Code.BUNDLE_NONCONFORMING(
                f"{document.member.path} passes no {document.contract} schema in the bundle, and no row says so."
            )
    return checked
