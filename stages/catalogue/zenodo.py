"""Writing zenodo.json: the body of a request that creates or updates a deposition through Zenodo's REST API."""

from __future__ import annotations

from html import escape

from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue.citation import Author, Citation
from evibag.stages.catalogue.deposit import Deposit
from evibag.stages.catalogue.markup import present

# The DOI prefixes of Zenodo and its sandbox. The `doi` field is only for DOIs from other publishers.
_OWN_DOIS = ("10.5281/", "10.5072/")


def _html(text: str) -> str:
    return "".join(f"<p>{escape(paragraph, quote=False)}</p>" for paragraph in text.split("\n\n") if paragraph)


def _creator(author: Author) -> Json:
    given = " ".join(filter(None, (author.given, author.suffix)))
    name = f"{author.family}, {given}" if author.family and author.given else author.name
    return present({"name": name, "affiliation": author.affiliation, "orcid": author.orcid})


def _access_fields(citation: Citation) -> dict[str, Json]:
    """Return the licence and access fields. Zenodo takes one licence, and gives CC0 to open data without one."""
    if not citation.licences:
        return {"access_right": "restricted", "access_conditions": _html(f"The licence is at {citation.licence_url}")}
    choice = _html(f"Licensed under {' or '.join(citation.licences)}.") if len(citation.licences) > 1 else None
    return {"access_right": "open", "license": citation.licences[0].lower(), "notes": choice}


def zenodo(deposit: Deposit) -> Json:
    """Return the deposition's metadata."""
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
        **_access_fields(citation),
        "related_identifiers": [{"relation": how, "identifier": what} for how, what in related.items() if what],
    }
    return {"metadata": present(metadata)}
