"""zenodo.json: the body of a request that creates or updates a deposition through Zenodo's REST API."""

from __future__ import annotations

from html import escape

from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue.citation import Author, Citation
from evibag.stages.catalogue.deposit import Deposit
from evibag.stages.catalogue.quoting import present

# Zenodo's and its sandbox's. A reserved DOI belongs to the draft already, and `doi` is for those of other publishers.
_OWN_DOIS = ("10.5281/", "10.5072/")


def _html(text: str) -> str:
    return "".join(f"<p>{escape(paragraph, quote=False)}</p>" for paragraph in text.split("\n\n") if paragraph)


def _creator(author: Author) -> Json:
    given = " ".join(filter(None, (author.given, author.suffix)))
    name = f"{author.family}, {given}" if author.family and author.given else author.name
    return present({"name": name, "affiliation": author.affiliation, "orcid": author.orcid})


def _terms(citation: Citation) -> dict[str, Json]:
    """Zenodo takes one licence, by name, and gives CC0 to an open data set that has none."""
    if not citation.licences:
        return {"access_right": "restricted", "access_conditions": _html(f"The licence is at {citation.licence_url}")}
    choice = _html(f"Licensed under {' or '.join(citation.licences)}.") if len(citation.licences) > 1 else None
    return {"access_right": "open", "license": citation.licences[0].lower(), "notes": choice}


def zenodo(deposit: Deposit) -> Json:
    citation, work = deposit.citation, deposit.citation.work
    paper = citation.preferred and (citation.preferred.doi or citation.preferred.url)
    related = {"isSupplementTo": paper, "isSupplementedBy": citation.code}
    metadata = {
        "upload_type": "dataset",
        "title": work.title,
        "creators": [_creator(author) for author in work.authors],
        "description": _html(deposit.description),
        "publication_date": citation.released,
        "version": work.version,
        "keywords": citation.keywords,
        "doi": work.doi if work.doi and not work.doi.startswith(_OWN_DOIS) else None,
        **_terms(citation),
        "related_identifiers": [{"relation": how, "identifier": what} for how, what in related.items() if what],
    }
    return {"metadata": present(metadata)}
