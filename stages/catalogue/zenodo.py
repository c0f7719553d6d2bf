"""Writing zenodo.json: the body of a request that creates or updates a draft through InvenioRDM's records API.

Zenodo serves that API. Its older deposit API has no way to say that an author is an organisation.
"""

from __future__ import annotations

from html import escape

from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue.about import Author, Citation
from evibag.stages.catalogue.deposit import Deposit
from evibag.stages.catalogue.identifiers import zenodo_name
from evibag.stages.catalogue.markup import present

# The DOI prefixes of Zenodo and its sandbox. A draft keeps the DOI reserved for it if the body has no `pids`.
_OWN_DOIS = ("10.5281/", "10.5072/")


def _html(text: str) -> str:
    return "".join(f"<p>{escape(paragraph, quote=False)}</p>" for paragraph in text.split("\n\n") if paragraph)


def _creator(author: Author) -> Json:
    """Return a creator. InvenioRDM requires a person's family name, so a single name or an alias goes there."""
    if not author.is_person:
        names = {"type": "organizational", "name": author.name}
    elif author.family and author.given:
        given = " ".join(filter(None, (author.given, author.suffix)))
        names = {"type": "personal", "family_name": author.family, "given_name": given}
    else:
        names = {"type": "personal", "family_name": author.name}
    orcid = {"identifiers": [{"scheme": "orcid", "identifier": author.orcid}]} if author.orcid else {}
    affiliations = [{"name": author.affiliation}] if author.affiliation else None
    return present({"person_or_org": names | orcid, "affiliations": affiliations})


def _licence(name: str, url: str) -> Json:
    """Return a licence by its ID if Zenodo lists it, and otherwise by title and link. A link cannot be `sftp`."""
    if listed := zenodo_name(name):
        return {"id": listed}
    return present({"title": {"en": name}, "link": None if url.lower().startswith("sftp:") else url})


def _related(citation: Citation) -> list[Json]:
    paper = citation.preferred
    links = [("issupplementedby", "url", citation.code)]
    if paper:
        links.insert(0, ("issupplementto", "doi" if paper.doi else "url", paper.doi or paper.url))
    return [{"relation_type": {"id": how}, "scheme": scheme, "identifier": what} for how, scheme, what in links if what]


def zenodo(deposit: Deposit) -> Json:
    """Return the draft record."""
    citation, work = deposit.citation, deposit.citation.work
    # A list of rights does not say whether one of them applies, or all.
    choice = {"type": {"id": "other"}, "description": _html(f"Licensed under {' or '.join(citation.licences)}.")}
    metadata = {
        "resource_type": {"id": "dataset"},
        "title": work.title,
        "creators": [_creator(author) for author in work.authors],
        "description": _html(deposit.description),
        "additional_descriptions": [choice] if len(citation.licences) > 1 else None,
        "publication_date": citation.released,
        # Required for a DOI to be registered.
        "publisher": "Zenodo",
        "version": work.version,
        "subjects": [{"subject": keyword} for keyword in citation.keywords],
        "rights": [_licence(name, url) for url, name in citation.licence_links.items()],
        "related_identifiers": _related(citation),
    }
    is_external = work.doi and not work.doi.startswith(_OWN_DOIS)
    return present(
        {
            "access": {"record": "public", "files": "public"},
            "files": {"enabled": True},
            "pids": {"doi": {"identifier": work.doi, "provider": "external"}} if is_external else None,
            "metadata": present(metadata),
        }
    )
