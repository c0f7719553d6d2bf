"""The page's account of a study: its citation, and a row for each expected run. One run is open at a time.

No measure or result is read.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote

from evibag.bundle import paths
from evibag.bundle.evidence.documents import raes_documents, records_in
from evibag.bundle.evidence.references import parts_at, text_at
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.explanations import Explainer
from evibag.bundle.report.words import why_not_included
from evibag.cas.base.errors import printable
from evibag.cas.base.strict_json import Json
from evibag.page.files import traits_of
from evibag.page.limitations import Kind, kinds_of
from evibag.page.summary import OwnWords, name_at, own_words_of, prose_at

_CRATE = paths.projection_path("catalogue", "ro-crate-metadata.json")
_TOLD = (*OMISSIONS, Limitation.SEAL_LIMITATION.code)


@dataclass(frozen=True)
class Heading:
    title: str
    authors: tuple[str, ...] = ()
    released: str = ""
    licence: str = ""
    doi: str = ""


class Within(NamedTuple):
    """What only a run's own bundle says."""

    words: OwnWords
    states: dict[str, int]
    """How many of its records are withheld, redacted, lossy and whole."""
    seal: list[str]
    omitted: list[str]
    limitations: dict[str, int]


class Run(NamedTuple):
    label: str
    state: str
    run_id: str
    condition: str
    role: str
    root: str | None
    why_not: str = ""
    within: Within | None = None


@dataclass(frozen=True)
class Study:
    heading: Heading
    runs: list[Run]
    kinds: list[Kind]
    """Of the limitations within its runs."""


def _cited(bundle: Bundle) -> Heading | None:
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


def _uncited(bundle: Bundle) -> Heading:
    values = (bundle.names.value(member.digest) for member in bundle.members(paths.ABOUT))
    titles = {prose_at(study, "title") for value in values for _, _, study in raes_documents(value, (paths.STUDY,))}
    return Heading((titles.pop() if len(titles) == 1 else "") or "A study without a title")


def _within(run: Bundle) -> Within:
    counts = {each.code: each.count for each in run.verified.envelope.limitations}
    rows = [row for row in run.limitations() if row.code in _TOLD] if counts.keys() & _TOLD else []
    explainer = Explainer(run)
    records = (record for document in run.documents() for record in records_in(document.contract, document.value))
    return Within(
        own_words_of(run),
        Counter(traits_of(record).state for record in records),
        [explainer.explain(row).detail for row in rows if row.code not in OMISSIONS],
        [row.digest for row in rows if row.code in OMISSIONS and row.digest],
        counts,
    )


def _run(bundle: Bundle, row: RunRow) -> Run:
    label, run_id, condition, role = (
        printable(text or "") for text in (row.label, row.run_id, row.condition, row.role)
    )
    listed = Run(label, row.state, run_id, condition, role, row.root)
    if not row.root:
        return listed._replace(why_not=why_not_included(row))
    with bundle.run(row.label) as run:
        return listed._replace(within=_within(run))


def study_of(bundle: Bundle) -> Study:
    counts = {each.code: each for limitations in bundle.verified.run_limitations.values() for each in limitations}
    return Study(_cited(bundle) or _uncited(bundle), [_run(bundle, row) for row in bundle.runs()], kinds_of(counts))


def study_title(study: Study) -> str:
    included = sum(bool(run.root) for run in study.runs)
    return f"{study.heading.title}: a study, with {included:,} of {len(study.runs):,} runs"
