"""The data of a study's page: its citation, and a row for each expected run. No measure or result is read."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

from evibag.bundle import paths
from evibag.bundle.evidence.documents import raes_documents, records_in
from evibag.bundle.evidence.references import parts_at, text_at
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.profiles import limits
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.explanations import Explainer
from evibag.bundle.report.history import events_of
from evibag.bundle.report.words import why_not_included
from evibag.cas.base.errors import printable
from evibag.cas.base.strict_json import Json, JsonError, parse_lenient
from evibag.page.files import Section, name_at, prose_at, traits_of
from evibag.page.limitations import kinds_of
from evibag.page.summary import describe_run

_CRATE = paths.projection_path("catalogue", "ro-crate-metadata.json")
_CARD = paths.projection_path("catalogue", "README.md")
_CARD_TITLE = re.compile(rb'---\npretty_name: ("[^\n]*")\n')
_LISTED_CODES = (*OMISSIONS, Limitation.SEAL_LIMITATION.code)


@dataclass(frozen=True)
class Heading:
    """A study's title and, if it has a CITATION.cff, the rest of its citation."""

    title: str
    authors: tuple[str, ...] = ()
    released: str = ""
    licence: str = ""
    doi: str = ""


class RunDetails(NamedTuple):
    """What a study's page shows of an included run, read from that run's own bundle."""

    words: Section
    states: dict[str, int]
    """How many of its records are withheld, redacted, lossy and whole."""
    seal: list[str]
    omitted: list[str]
    limitations: dict[str, int]


class Run(NamedTuple):
    """One expected run. An included run has `within`, and any other has `why_not`."""

    label: str
    state: str
    run_id: str
    condition: str
    role: str
    root: str | None
    why_not: str = ""
    within: RunDetails | None = None


def _citation_heading(bundle: Bundle) -> Heading | None:
    """The study's citation, from the RO-Crate that the catalogue made of its CITATION.cff. None if there is none."""
    crate = next((member for member in bundle.members("projection") if member.path == _CRATE), None)
    if crate is None:
        return None
    entities = {text_at(entity, "@id"): entity for _, entity in parts_at(bundle.names.json(crate), "@graph")}
    dataset: Json = entities.get("./")

    def names(key: str) -> tuple[str, ...]:
        return tuple(name_at(entities.get(text_at(link, "@id")), "name") for _, link in parts_at(dataset, key))

    doi = unquote((text_at(dataset, "identifier") or "").removeprefix("https://doi.org/"))
    title, released = name_at(dataset, "name"), name_at(dataset, "datePublished")
    return Heading(title, names("author"), released, " or ".join(names("license")), printable(doi)) if title else None


def _card_heading(bundle: Bundle) -> Heading | None:
    """The title on the dataset card, for a CITATION.cff that has too few fields for an RO-Crate."""
    card = next((member for member in bundle.members("projection") if member.path == _CARD), None)
    if card and card.size <= limits.DOCUMENT_BYTES and (found := _CARD_TITLE.match(bundle.read(_CARD))):
        with suppress(JsonError):
            return Heading(name_at(parse_lenient(b'{"name": %b}' % found[1]), "name"))
    return None


def _study_record_heading(bundle: Bundle) -> Heading:
    """A heading with the title of the added RAES study, if there is exactly one such title."""
    values = (bundle.names.value(member.digest) for member in bundle.members(paths.ABOUT))
    titles = {prose_at(study, "title") for value in values for _, _, study in raes_documents(value, (paths.STUDY,))}
    return Heading((titles.pop() if len(titles) == 1 else "") or "A study without a title")


def _details_of(run: Bundle) -> RunDetails:
    counts = {each.code: each.count for each in run.envelope.limitations}
    rows = [row for row in run.limitations() if row.code in _LISTED_CODES] if counts.keys() & _LISTED_CODES else []
    explainer = Explainer(run)
    records = (record for document in run.documents() for record in records_in(document.contract, document.value))
    return RunDetails(
        describe_run(run),
        Counter(traits_of(record).state for record in records),
        [explainer.explain(row).detail for row in rows if row.code not in OMISSIONS],
        [row.digest for row in rows if row.code in OMISSIONS and row.digest],
        counts,
    )


def _run(bundle: Bundle, row: RunRow) -> Run:
    label, run_id, condition, role = (
        printable(text or "") for text in (row.label, row.run_id, row.condition, row.role)
    )
    if not row.root:
        return Run(label, row.state, run_id, condition, role, None, why_not_included(row))
    with bundle.run(row.label) as run:
        return Run(label, row.state, run_id, condition, role, row.root, within=_details_of(run))


def study_of(bundle: Bundle) -> tuple[str, Section]:
    """The page's title, and a verified study's heading, runs, history and limitations. Opens one run at a time."""
    heading = _citation_heading(bundle) or _card_heading(bundle) or _study_record_heading(bundle)
    runs = [_run(bundle, row) for row in bundle.runs()]
    kinds = kinds_of(each for limitations in bundle.verified.run_limitations.values() for each in limitations)
    (expected, included), previous = bundle.envelope.runs or (0, 0), bundle.envelope.previous
    history = {"previous": previous, "events": events_of(bundle.runs(), previous)}
    title = f"{heading.title}: a study, with {included:,} of {expected:,} runs"
    return title, {"heading": heading, "runs": runs, "expected": expected, "kinds": kinds, "history": history}
