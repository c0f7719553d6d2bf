"""Finding a file by any name that a person has for it. One that is ambiguous, omitted or missing is refused as that.

The cheaper ways come first, and the first that finds anything settles it: a path in the bundle, a digest or a long
prefix of one, a path that the seal lists. Only an ID, a path in a pointer or a short prefix has the documents read.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.places import paths_of
from evibag.bundle.metadata.remedies import ADVICE
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.reader.names import identity_of
from evibag.bundle.report.words import omission_in_words
from evibag.cas.base.digest import digest_of
from evibag.cas.base.errors import CasCode, first_few, shown
from evibag.cas.base.strict_json import Json

if TYPE_CHECKING:
    from evibag.bundle.reader.bundle import Bundle

_DIGEST = re.compile("(sha256:)?([0-9a-f]{4,64})")
_UNMISTAKABLE = 12


class Found(NamedTuple):
    """With no `file` and nothing `inline`, something is named that the bundle lacks."""

    what: str
    """For a message: `The content of the record 'a'`."""
    file: Member | LimitationRow | None
    inline: bytes | None = None
    holder: Member | None = None
    """The file of the document that names it."""

    @property
    def is_here(self) -> bool:
        return isinstance(self.file, Member) or self.inline is not None

    @property
    def digest(self) -> str | None:
        if self.inline is not None:
            return digest_of(self.inline)
        return self.file.digest if self.file else None

    def stream(self, bundle: Bundle) -> Iterator[bytes]:
        if self.inline is not None:
            return iter((self.inline,))
        if isinstance(self.file, Member):
            return bundle.stream(self.file.path)
        if self.file:
            raise Code.NOT_IN_BUNDLE(f"{self.what} was {omission_in_words(self.file)}.", ADVICE[self.file.code])
        raise Code.NOT_IN_BUNDLE(
            f"{self.what} is not in the bundle: it was not among the files that were exported.",
            f"Ask the sender for it. {self.holder.path if self.holder else 'A document'} describes it.",
        )


def content_of(bundle: Bundle, record: Json, holder: Member) -> Found:
    name = record.get("evidence_record_id")
    what = f"The content of the record {shown(name) if type(name) is str else f'in {holder.path}'}"
    omitted = None
    for checksum in filter(None, documents.content_checksums(record)):
        file = bundle.by_checksum.get(checksum)
        if isinstance(file, Member):
            return Found(what, file, None, holder)
        if documents.inline_size(record, checksum) is not None:
            return Found(what, None, record["raw_content"]["payload_summary"].encode(errors="surrogatepass"), holder)
        omitted = omitted or file
    return Found(what, omitted, None, holder)


def _by_digest(bundle: Bundle, name: str, prefix: str) -> Iterator[Found]:
    rows = (member for member, _ in bundle.bag.inventory.near(f'"digest":"{prefix}'))
    files: list[Member | LimitationRow] = [member for member in rows if member.digest.startswith(prefix)]
    if not (files and len(prefix) == len("sha256:") + 64):
        files += (row for row in bundle.omitted() if (row.digest or "").startswith(prefix))
    return (Found(f"The file {shown(name)}", file) for file in files)


def _listed(bundle: Bundle, path: str) -> Iterator[Found]:
    for checksum, names in bundle.names.listed.items():
        if path in names and (file := bundle.names.file(checksum)):
            yield Found(f"The file {shown(path)}", file)


def _in_documents(bundle: Bundle, name: str, path: str) -> Iterator[Found]:
    # JSON or a URI may spell the name with escapes.
    signs = (path.encode(errors="surrogatepass"), b"\\", b"%")
    for member, _, contract, value in bundle.documents(holding=signs):
        identity = identity_of(value)
        if identity and identity.id == name and identity.kind != "record":
            yield Found(f"The {identity.kind} {shown(name)}", member)
        for record in documents.records_in(contract, value):
            if record.get("evidence_record_id") == name:
                yield content_of(bundle, record, member)
            elif path in _content_paths(record) and (found := content_of(bundle, record, member)).inline is not None:
                yield found
        for checksum, uri, _ in map(documents.pointer_in, documents.holders_in(value)):
            if path in paths_of(uri):
                yield Found(f"The file {shown(path)}", bundle.by_checksum.get(checksum or ""), None, member)


def _content_paths(record: Json) -> Iterator[str]:
    for holder in documents.holders_in(record.get("raw_content")):
        yield from paths_of(documents.pointer_in(holder).uri)


def _the_one(bundle: Bundle, name: str, candidates: Iterable[Found]) -> Found | None:
    distinct: dict[str | None, Found] = {}
    inline_holders = set()
    for found in candidates:
        if found.inline is not None and found.holder:
            inline_holders.add(found.holder.digest)
        # A pointer to content that its record holds inline finds no file, and is no second candidate.
        if found.digest or not (found.holder and found.holder.digest in inline_holders):
            distinct.setdefault(found.digest, found)
    if len(distinct) < 2:
        return next(iter(distinct.values()), None)
    lines = []
    for found in list(distinct.values())[:20]:
        named_in = f", named in {shown(bundle.names.title(found.holder.digest))}" if found.holder else ""
        if found.file and found.file.digest:
            state = "" if found.is_here else " (left out)"
            lines.append(f"{found.digest}  {shown(bundle.names.title(found.file.digest))}{state}{named_in}")
        elif found.holder:
            state = "holds it inline" if found.is_here else "names one that is not in the bundle"
            lines.append(f"{found.holder.digest}  {shown(bundle.names.title(found.holder.digest))} {state}")
    listed = first_few(lines + [""] * (len(distinct) - len(lines)))
    raise CasCode.USAGE(
        "\n  ".join([f"{shown(name)} fits {len(distinct):,} different files:", *listed]), "Give the digest of one."
    )


def find(bundle: Bundle, name: str) -> Found:
    """`./` before a name says that it is a path in the run, and not in the bundle."""
    path, digest = name.removeprefix("./"), _DIGEST.fullmatch(name.strip().lower())
    fitting = list(_by_digest(bundle, name, f"sha256:{digest[2]}")) if digest else []
    if fitting and digest and (digest[1] or len(digest[2]) >= _UNMISTAKABLE):
        candidates = fitting
    else:
        candidates = list(_listed(bundle, path)) or [*_in_documents(bundle, name, path), *fitting]
    if found := _the_one(bundle, name, candidates):
        return found
    if bundle.envelope.runs:
        hint = "For a file of one of the study's runs, give its label with --run. `evibag ls` lists them."
    else:
        hint = "`evibag ls` lists the files, with their paths in the run and their IDs."
    raise Code.NOT_IN_BUNDLE(f"No file has the path, digest or ID {shown(name)}.", hint)
