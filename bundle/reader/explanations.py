"""Explaining each limitation row in a sentence, for `inspect` and the page.

A row holds only digests and locations, so names are read from the sealed documents, which may be nonconforming.
Text from those documents is shortened, quoted and escaped.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evibag.bundle.evidence import documents
from evibag.bundle.evidence.references import Reference, outline_of, reference_in, text_at
from evibag.bundle.metadata.limitations import BY_CODE, OMISSIONS, PASSED_OVER_WORDS, Limitation
from evibag.bundle.metadata.rows import LIMITATION_OF_STATE, LimitationRow, RunRow
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.names import identity_of
from evibag.bundle.report.reasons import is_unknown_field, reason_in_words, unknown_field_in_words
from evibag.bundle.report.words import counted, omission_in_words, why_not_included
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import printable, shown
from evibag.cas.base.strict_json import Json

_FATES = {limitation.code: limitation.fate for limitation in Limitation if limitation.fate}
_STATES = {limitation.code: state for state, limitation in LIMITATION_OF_STATE.items()}


@dataclass(frozen=True)
class Explanation:
    """One limitation row in words, with the file or run that it concerns."""

    row: LimitationRow
    sentence: str
    """A full sentence that names the file or run."""
    detail: str
    """The same without the file's name, as a clause to put beside a link to the file."""
    file: Digest | None = None
    """The file that it is about, which may be an omitted one."""
    referrers: Sequence[Digest] = ()
    """Every file that names what is absent, or points to what was omitted."""
    label: str | None = None
    """The run of a study that it is about."""


class _Place(NamedTuple):
    """The location that a row's `at` points to."""

    document: Json
    value: Json
    """None if the place is a field that is missing."""
    steps: list[str]
    """The keys and indexes from the document to the value."""


def _quoted_limitation(value: Json) -> str:
    """A clause that quotes a limitation from the producer's seal."""
    if value is False:
        return "it says that it is not complete"
    if type(value) is dict and value and all(type(part) is str for part in value.values()):
        value = ": ".join(value.values())
    return f"it says {shown(value if type(value) is str else json.dumps(value, ensure_ascii=False))}"


def _missing(row: LimitationRow, holder: Json) -> str:
    """A clause that names the missing content or artifact that `holder` points to."""
    pointer = documents.pointer_in(holder) if type(holder) is dict else documents.Pointer(None, None, None)
    name = text_at(holder, "artifact_id")
    parts = ["its content" if row.code == Limitation.CONTENT_MISSING.code else "the artifact"]
    if name:
        parts.append(shown(name))
    if pointer.uri:
        parts.append(f"at {shown(pointer.uri)}" if name else shown(pointer.uri))
    why = ", as no usable checksum is given for it" if row.reason == "no-usable-checksum" else ""
    return f"{' '.join(parts)} is not in the bundle{why}"


class Explainer:
    """Explains the limitations of one bundle."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._names = bundle.names
        self._keys: tuple[Json, list[str]] = (None, [])

    def __iter__(self) -> Iterator[Explanation]:
        """Explain each row of `data/limitations.jsonl`, in order."""
        return map(self.explain, self._bundle.limitations())

    def _missing_run(self, row: LimitationRow) -> RunRow | None:
        """The run that a study lacks, if the row is about one. Its `at` is then an index into `data/runs.jsonl`."""
        runs, line = self._bundle.runs(), (row.at or "")[1:]
        run = runs[int(line)] if line.isdecimal() and int(line) < len(runs) else None
        return run if run and run.state == _STATES.get(row.code) else None

    def explain(self, row: LimitationRow) -> Explanation:
        """Explain one row."""
        if run := self._missing_run(row):
            detail = why_not_included(run)
            return Explanation(row, f"The run {shown(run.label)}: {detail}.", detail, label=run.label)
        if row.code in OMISSIONS and row.digest:
            detail = omission_in_words(row)
            sentence = f"{shown(self._names.title(row.digest))}: {detail}."
            return Explanation(row, sentence, detail, row.digest, row.referrers)
        if row.code == Limitation.PASSED_OVER.code:
            why = PASSED_OVER_WORDS.get(row.reason or "", reason_in_words(row))
            detail = f"{counted(row.places, 'file')} passed over when the run was sealed, each being {why}"
            return Explanation(row, f"{detail}.", detail, row.source)
        if row.source is None:
            detail = reason_in_words(row)
            return Explanation(row, self._meaning(row)[:-1] + (f" ({detail})." if detail else "."), detail)
        return self._explain_in_file(row, row.source)

    def _meaning(self, row: LimitationRow) -> str:
        """The general meaning of the row's code. For a code of a later release, the bundle's own text."""
        stated = (each.meaning for each in self._bundle.envelope.limitations if each.code == row.code)
        return BY_CODE[row.code].meaning if row.code in BY_CODE else printable(next(stated, f"{row.code}."))

    def _explain_in_file(self, row: LimitationRow, source: Digest) -> Explanation:
        """Explain a row about a location in the file `source`."""
        place, title, referrers = self._locate(source, row.at or ""), self._names.title(source), row.referrers
        if row.code in _FATES and (target := reference_in(place.value)):
            detail, referrers = self._reference(row, source, target)
        else:
            detail = self._detail(row, place) + (f" ({row.places:,} places in all)" if row.places > 1 else "")
        if getattr(self._names.file(source), "role", None) == "run":
            return Explanation(row, f"The run {shown(title)}: {detail}.", detail, source, label=title)
        identity = identity_of(place.document)
        subject = shown(title) + (f" ({identity.kind} {shown(identity.id)})" if identity else "")
        return Explanation(row, f"{subject}: {detail}.", detail, source, referrers)

    def _detail(self, row: LimitationRow, place: _Place) -> str:
        """A clause that says what is wrong at `place`."""
        if row.code in (Limitation.CONTENT_MISSING.code, Limitation.ARTIFACT_MISSING.code):
            return _missing(row, place.value)
        if row.code == Limitation.SEAL_LIMITATION.code:
            return _quoted_limitation(place.value)
        if row.code == Limitation.OTHER_RUN.code:
            other = text_at(place.document, "run_ref", "ref_id") or text_at(place.document, "run_id")
            return f"it belongs to the run {shown(other)}" if other else "it belongs to another run"
        if is_unknown_field(row) and place.steps:
            release = self._bundle.envelope.libraries.get("raes")
            return unknown_field_in_words(f"the field {shown('/'.join(place.steps))}", release and printable(release))
        reason = reason_in_words(row)
        if row.code == Limitation.LEFT_OUT.code:
            what = f"line {row.at[1:]}" if row.check == "ocsf" and row.at else "a document or row"
            return f"{what} is not in the {row.check} projection ({reason})"
        if not reason:
            meaning = self._meaning(row)
            reason = meaning[:1].lower() + meaning[1:-1]
        names_the_field = len(place.steps) == 1 and place.steps[0] in reason.split()
        return reason if names_the_field or not place.steps else f"{reason}, at {shown('/'.join(place.steps))}"

    def _reference(self, row: LimitationRow, source: Digest, target: Reference) -> tuple[str, Sequence[Digest]]:
        """A clause about a reference that does not resolve, and the files that make that reference."""
        kind, name, target = target.kind, target.id, target._replace(path=None)
        referrers, versions = row.referrers or (source,), [target.version]
        if not self._bundle.envelope.profile.names_every_referrer and row.places > 1:
            # Format 1 names only the first referrer, and has one row for all the versions of an ID.
            named = self._references.get((kind, name), {target: [source]})
            if row.code == Limitation.REFERENCE_MISMATCH.code:
                named = {target: named.get(target, [source])}
            referrers = tuple(sorted({digest for files in named.values() for digest in files}))
            versions = [each.version for each in named]
        distinct = sorted(set(filter(None, versions)))
        noun = (row.reason or "").replace("-", " ") if row.reason not in (None, "other") else shown(kind)
        if kind == "other":
            noun = "thing"
        detail = f"the {noun} {shown(name)}"
        if distinct:
            listed = ", ".join(map(shown, distinct[:5])) + (", ..." if len(distinct) > 5 else "")
            detail += f" (version{'s' if len(distinct) > 1 else ''} {listed})"
        detail += f" {_FATES[row.code]}"
        if row.places > 1:
            detail += f"; it is named by {counted(row.places, 'reference')} in {counted(len(referrers), 'file')}"
        return detail, referrers

    @cached_property
    def _references(self) -> dict[tuple[str, str], dict[Reference, list[Digest]]]:
        """The files that make each reference, whatever its path, by kind and ID. Only format 1 needs this search."""
        found: dict[tuple[str, str], dict[Reference, list[Digest]]] = defaultdict(lambda: defaultdict(list))
        for document in self._bundle.documents():
            for _, target in outline_of(document.contract, document.value, flawed=False).references:
                found[target.kind, target.id][target._replace(path=None)].append(document.member.digest)
        return found

    def _locate(self, source: Digest, at: str) -> _Place:
        """Follow a row's JSON Pointer into a file. A step `*N` means the object's Nth key, counted from 0."""
        document = value = self._names.value(source)
        steps: list[str] = []
        for depth, step in enumerate(at.split("/")[1:]):
            if type(value) is list and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
                if depth == 0:
                    document = value
                    continue
            elif type(value) is dict:
                if step.startswith("*") and step[1:].isdecimal() and int(step[1:]) < len(value):
                    if self._keys[0] is not value:
                        self._keys = (value, list(value))
                    step = self._keys[1][int(step[1:])]
                value = value.get(step)
            else:
                value = None
            steps.append(step)
        return _Place(document, value, steps)
