"""The names that files had in the run, and finding a file by a name that a person types.

A bundle stores files by digest, so names are read from the seal and the documents when they are needed. They are
untrusted text: they are matched and displayed, and never used as paths on disk.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.places import paths_of
from evibag.bundle.evidence.references import IDENTITIES
from evibag.bundle.metadata.limitations import BY_CODE
from evibag.bundle.metadata.rows import LimitationRow, Member
from evibag.bundle.profiles import limits
from evibag.bundle.reader.contents import Contents
from evibag.bundle.report.words import omission_in_words
from evibag.bundle.seals.marker import Marker, parse_marker
from evibag.bundle.trust import dsse
from evibag.bundle.verifier.deposit_check import deposited_name, is_deposited
from evibag.cas.base import strict_json
from evibag.cas.base.digest import digest_of
from evibag.cas.base.errors import CasCode, first_few, shown
from evibag.cas.base.strict_json import Json

_UNSEALED = ("seal", paths.ABOUT, paths.INNER_BUNDLE)


class Identity(NamedTuple):
    """A document's kind and ID."""

    kind: str
    """A noun: `record`, `capture spec`."""
    id: str


class _Declared(NamedTuple):
    """The IDs and paths that one file of documents declares."""

    identities: tuple[Identity, ...]
    pointed: dict[str, list[str]]
    """The paths that its documents give to other files, by checksum."""


def identity_of(document: Json) -> Identity | None:
    """The kind and ID of a RAES document, or None if it has no ID."""
    kind, id_field, _ = IDENTITIES.get(documents.contract_of(document) or "", ("", "", ""))
    if not kind or type(document.get(id_field)) is not str:
        return None
    return Identity(kind.removeprefix("evidence-").replace("-", " "), document[id_field])


class Names:
    """Looks up the paths and IDs of sealed files, shipped or omitted. Any checksum of a file identifies it."""

    def __init__(self, bundle: Contents) -> None:
        self.bundle = bundle
        self._declared: dict[str, _Declared] = {}
        self.value = lru_cache(4)(self._value)
        """Given a checksum, returns that file's JSON, or None if the file is omitted or is not JSON."""

    @cached_property
    def _unsealed(self) -> dict[str, Member]:
        """The members that no seal lists, by digest: the seal itself, and a study's added files and runs."""
        return {member.digest: member for member in self.bundle.members(*_UNSEALED)}

    def file(self, checksum: str | None) -> Member | LimitationRow | None:
        """The file's inventory row, its limitation row if it was omitted, or None if the checksum is unknown."""
        return self._unsealed.get(checksum or "") or self.bundle.by_checksum.get(checksum or "")

    def _value(self, checksum: str | None) -> Json:
        file = self.file(checksum)
        return self.json(file) if isinstance(file, Member) and file.role != paths.INNER_BUNDLE else None

    def json(self, file: Member) -> Json:
        """Parse a member as JSON. Return None if it is not JSON, or is past the size limit."""
        if file.size > (limits.SEAL_BYTES if file.role == "seal" else limits.DOCUMENT_BYTES):
            return None
        try:
            return strict_json.parse_lenient(self.bundle.read(file.path))
        except strict_json.JsonError:
            return None

    @cached_property
    def marker(self) -> Marker | None:
        """The run's parsed marker, or None if it has none."""
        if not self.bundle.envelope.account.marker:
            return None
        return parse_marker(self.bundle.read_bounded(self.bundle.member(paths.MARKER), limits.SEAL_BYTES))

    @cached_property
    def listed(self) -> dict[str, list[str]]:
        """The paths that the marker and the attestation list, by checksum. A study's run is named by its label."""
        listed: dict[str, list[str]] = defaultdict(list)
        labels = {paths.inner_path(row.root): row.label for row in self.bundle.runs() if row.root}
        for member in self.bundle.members(*_UNSEALED):
            if member.path == paths.MARKER and (marker := self.marker):
                listed[member.digest].append(marker.name)
                for listing in marker.inventory:
                    listed[listing.checksum or ""].append(listing.path)
            elif member.path == paths.RUN_ATTESTATION:
                attestation = dsse.parse_attestation(self.bundle.read_bounded(member, limits.SEAL_BYTES))
                for name, digest in attestation.subjects(dsse.RUN_PREDICATE).items():
                    listed[digest].append(name)
            else:
                listed[member.digest].append(labels.get(member.path) or member.path.rpartition("/")[2])
        return dict(listed)

    def _read(self, digest: str) -> _Declared:
        """Parse a file of documents, once, for its IDs and paths."""
        if digest not in self._declared:
            identities, pointed = list[Identity](), defaultdict[str, list[str]](list)
            for _, contract, document in documents.raes_documents(self.value(digest)):
                nested = () if contract == paths.RECORD else documents.records_in(contract, document)
                identities += filter(None, map(identity_of, (document, *nested)))
                for checksum, path in _pointers(document):
                    pointed[checksum].append(path)
            self._declared[digest] = _Declared(tuple(identities), dict(pointed))
        return self._declared[digest]

    def ids(self, checksum: str) -> tuple[Identity, ...]:
        """The kind and ID of each RAES document in the file, in order."""
        file = self.file(checksum)
        return self._read(file.digest).identities if isinstance(file, Member) and file.contracts else ()

    def of(self, file: Member | LimitationRow, *, pointed: bool = True) -> list[str]:
        """A file's paths in the run: those in the seal, then those in documents that point to it.

        With `pointed=False`, documents are read only if the seal gives no path.
        """
        checksums = (file.digest or "", *file.checksums)
        found = sorted(name for checksum in checksums for name in self.listed.get(checksum, ()))
        if pointed or not found:
            declared = [self._read(referrer).pointed for referrer in file.referrers]
            found += sorted(name for each in declared for checksum in checksums for name in each.get(checksum, ()))
        return list(dict.fromkeys(found))

    def title(self, checksum: str) -> str:
        """One name to display for a file: a path in the run, else its path in the bundle, else the checksum."""
        file = self.file(checksum)
        if file and (found := self.of(file, pointed=False)):
            return found[0]
        return file.path if isinstance(file, Member) else checksum


_DIGEST = re.compile("(sha256:)?([0-9a-f]{4,64})")
_LONG_PREFIX = 12


class Found(NamedTuple):
    """A match for a name. If `file` and `inline` are both None, a document names a file that the bundle lacks."""

    what: str
    """The subject of an error message, such as `The content of the record 'a'`."""
    file: Member | LimitationRow | None
    inline: bytes | None = None
    holder: Member | None = None
    """The file of the document that names it."""

    @property
    def is_here(self) -> bool:
        """True if the bytes can be read."""
        return isinstance(self.file, Member) or self.inline is not None

    @property
    def digest(self) -> str | None:
        """The digest of the bytes, or None if they are missing."""
        if self.inline is not None:
            return digest_of(self.inline)
        return self.file.digest if self.file else None

    def stream(self, bundle: Contents) -> Iterator[bytes]:
        """Return the bytes in chunks, or raise an error that says why they are not in the bundle."""
        if self.inline is not None:
            return iter((self.inline,))
        if isinstance(self.file, Member):
            return bundle.stream(self.file.path)
        if self.file:
            raise Code.NOT_IN_BUNDLE(f"{self.what} was {omission_in_words(self.file)}.", BY_CODE[self.file.code].advice)
        raise Code.NOT_IN_BUNDLE(
            f"{self.what} is not in the bundle: it was not among the files that were exported.",
            f"Ask the sender for it. {self.holder.path if self.holder else 'A document'} describes it.",
        )


def content_of(bundle: Contents, record: Json, holder: Member) -> Found:
    """Find an evidence record's content, preferring a shipped file or inline text to an omitted file."""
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


def _by_digest(bundle: Contents, name: str, prefix: str) -> Iterator[Found]:
    """The members and omitted files whose digest starts with `prefix`."""
    rows = (member for member, _ in bundle.inventory.scan(f'"digest":"{prefix}'))
    files: list[Member | LimitationRow] = [member for member in rows if member.digest.startswith(prefix)]
    if not (files and len(prefix) == len("sha256:") + 64):
        files += (row for row in bundle.omitted() if (row.digest or "").startswith(prefix))
    return (Found(f"The file {shown(name)}", file) for file in files)


def _in_deposit(bundle: Contents, name: str) -> list[Found]:
    """The members of a study that a deposit holds under this file name."""
    members = bundle.members("projection", paths.ABOUT) if bundle.envelope.runs else ()
    copies = filter(is_deposited, members)
    return [Found(f"The file {shown(name)}", member) for member in copies if deposited_name(member) == name]


def _in_documents(bundle: Contents, name: str, path: str) -> Iterator[Found]:
    """The documents with the ID `name`, and the files that documents point to by `path`."""
    # JSON or a URI may spell the name with escapes.
    texts = (path.encode(errors="surrogatepass"), b"\\", b"%")
    for member, _, contract, value in bundle.documents(holding=texts):
        identity = identity_of(value)
        if identity and identity.id == name and identity.kind != "record":
            yield Found(f"The {identity.kind} {shown(name)}", member)
        for record in documents.records_in(contract, value):
            if record.get("evidence_record_id") == name:
                yield content_of(bundle, record, member)
            elif any(pointed == path for _, pointed in _pointers(record.get("raw_content"))):
                found = content_of(bundle, record, member)
                if found.inline is not None:
                    yield found
        for checksum, pointed in _pointers(value):
            if pointed == path:
                yield Found(f"The file {shown(path)}", bundle.by_checksum.get(checksum), None, member)


def _pointers(value: Json) -> Iterator[tuple[str, str]]:
    """Yield (checksum, path in the run) for each file that a JSON value points to. The checksum may be empty."""
    for checksum, uri, _ in map(documents.pointer_in, documents.holders_in(value)):
        yield from ((checksum or "", path) for path in paths_of(uri))


def _only_match(names: Names, name: str, candidates: Iterable[Found]) -> Found | None:
    """The one distinct candidate, or None if there is none. Raises an error that lists them if there are several."""
    distinct: dict[str | None, Found] = {}
    inline_holders = set()
    for found in candidates:
        if found.inline is not None and found.holder:
            inline_holders.add(found.holder.digest)
        # A pointer to content that its record holds inline matches no file. Do not count it as a second match.
        if found.digest or not (found.holder and found.holder.digest in inline_holders):
            distinct.setdefault(found.digest, found)
    if len(distinct) < 2:
        return next(iter(distinct.values()), None)
    lines = []
    for found in list(distinct.values())[:20]:
        named_in = f", named in {shown(names.title(found.holder.digest))}" if found.holder else ""
        if found.file and found.file.digest:
            state = "" if found.is_here else " (left out)"
            lines.append(f"{found.digest}  {shown(names.title(found.file.digest))}{state}{named_in}")
        elif found.holder:
            state = "holds it inline" if found.is_here else "names one that is not in the bundle"
            lines.append(f"{found.holder.digest}  {shown(names.title(found.holder.digest))} {state}")
    listed = first_few(lines + [""] * (len(distinct) - len(lines)))
    raise CasCode.USAGE(
        "\n  ".join([f"{shown(name)} fits {len(distinct):,} different files:", *listed]), "Give the digest of one."
    )


def find(names: Names, name: str) -> Found:
    """Find the file that a person means by `name`. A leading `./` marks a path in the run.

    The first kind of match wins, cheapest first: a digest or long prefix, a path in the seal, a name in a deposit,
    and then an ID, a path in a document or a short prefix.

    Raises `EvibagError` if no file matches, or several do.
    """
    bundle = names.bundle
    path, digest = name.removeprefix("./"), _DIGEST.fullmatch(name.strip().lower())
    fitting = list(_by_digest(bundle, name, f"sha256:{digest[2]}")) if digest else []
    if fitting and digest and (digest[1] or len(digest[2]) >= _LONG_PREFIX):
        candidates = fitting
    else:
        sealed = (names.file(checksum) for checksum, listed in names.listed.items() if path in listed)
        candidates = [Found(f"The file {shown(path)}", file) for file in sealed if file]
        candidates = candidates or _in_deposit(bundle, path) or [*_in_documents(bundle, name, path), *fitting]
    if found := _only_match(names, name, candidates):
        return found
    if bundle.envelope.runs and path == paths.DEPOSITED:
        hint = "In a deposit, that file is the study itself. `evibag unpack` writes out what it holds."
    elif bundle.envelope.runs:
        hint = "For a file of one of the study's runs, give its label with --run. `evibag ls` lists them."
    else:
        hint = "`evibag ls` lists the files, with their paths in the run and their IDs."
    raise Code.NOT_IN_BUNDLE(f"No file has the path, digest or ID {shown(name)}.", hint)
