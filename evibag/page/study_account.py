"""The page's account of a study: its citation, and a row for each expected run. One run is open at a time.

No measure or result is read.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.evidence.documents import raes_documents, records_in
from evibag.bundle.metadata.limitations import OMISSIONS, Limitation
from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.explanations import Explainer
from evibag.bundle.report.words import why_not_included
from evibag.cas.base.errors import printable
from evibag.page.limitation_list import Kind, kinds_of
from evibag.page.own_words import OwnWords, own_words_of
from evibag.page.records import traits_of
from evibag.page.source_text import prose_at
from evibag.stages.catalogue.citation import CITATION, examine_citation
from evibag.stages.catalogue.problems import MAX_BYTES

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
    for member in bundle.members(paths.ABOUT):
        if member.path.endswith(f"/{CITATION}") and member.size <= MAX_BYTES:
            citation, _ = examine_citation(bundle.read(member.path))
            if citation and citation.work.title:
                return Heading(
                    printable(citation.work.title),
                    tuple(printable(author.name) for author in citation.work.authors),
                    printable(citation.released),
                    printable(" or ".join(citation.licence_links.values())),
                    printable(citation.work.doi or ""),
                )
    return None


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
