"""Writing ro-crate-metadata.json (RO-Crate 1.3), which describes the deposit folder and each file in it."""

from __future__ import annotations

from collections.abc import Mapping

from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue.citation import Author, Work
from evibag.stages.catalogue.deposit import ARCHIVE, ARCHIVE_MEANING, ARCHIVE_TYPE, CRATE, Deposit, File
from evibag.stages.catalogue.markup import present
from evibag.stages.values.rows import media_type_of

_SPECIFICATION = "https://w3id.org/ro/crate/1.3"


class _Graph:
    """The crate's entities, by `@id`. Each method adds an entity and returns a reference to it."""

    def __init__(self) -> None:
        self.entities: dict[str, Json] = {}
        self._organisations: dict[str, str] = {}

    def add(self, identifier: str, kind: str, **properties: Json) -> Json:
        """Add an entity. If its `@id` is already there, add only the properties that it lacks."""
        entity = present({"@id": identifier, "@type": kind, **properties})
        self.entities[identifier] = entity | self.entities.get(identifier, {})
        return {"@id": identifier}

    def organisation(self, name: str, url: str | None = None) -> Json:
        identifier = self._organisations.setdefault(name, f"#organisation-{len(self._organisations) + 1}")
        return self.add(identifier, "Organization", name=name, url=url)

    def author(self, number: int, author: Author) -> Json:
        if not author.is_person:
            return self.organisation(author.name, author.website or author.orcid_url)
        return self.add(
            author.orcid_url or f"#author-{number}",
            "Person",
            name=author.name,
            givenName=author.given,
            familyName=author.family,
            affiliation=self.organisation(author.affiliation) if author.affiliation else None,
            url=author.website,
        )

    def file(self, file: File, description: str) -> Json:
        return self.add(
            file.url,
            "File",
            name=file.name,
            description=description,
            encodingFormat=media_type_of(file.name),
            contentSize=str(file.blob.size),
            sha256=file.sha256,
        )

    def paper(self, work: Work | None) -> Json:
        """Add a cited work, unless it has no URL: RO-Crate uses that as its `@id`."""
        return self.add(work.link, "CreativeWork", name=work.title) if work and work.link else None


def crate(deposit: Deposit, siblings: Mapping[File, str]) -> Json:
    """Return the crate as JSON-LD. `siblings` maps the catalogue's other files to their descriptions."""
    citation, work, graph = deposit.citation, deposit.citation.work, _Graph()
    root = {
        "@id": "./",
        "@type": "Dataset",
        "name": work.title,
        "description": deposit.description,
        "datePublished": citation.released,
        "version": work.version,
        "identifier": work.link if work.doi else None,
        "url": work.url,
        "keywords": ", ".join(citation.keywords) or None,
        "license": [graph.add(url, "CreativeWork", name=name) for url, name in citation.licence_links.items()],
        "author": [graph.author(number, author) for number, author in enumerate(work.authors, 1)],
        "citation": graph.paper(citation.preferred),
        "hasPart": [
            graph.add(ARCHIVE, "File", name=ARCHIVE, description=ARCHIVE_MEANING, encodingFormat=ARCHIVE_TYPE),
            *(graph.file(table.file, table.meaning) for table in deposit.tables),
            *(graph.file(file, "Added by the authors.") for file in deposit.about),
            *(graph.file(file, description) for file, description in siblings.items()),
        ],
    }
    descriptor = {"@id": CRATE, "@type": "CreativeWork", "conformsTo": {"@id": _SPECIFICATION}, "about": {"@id": "./"}}
    return {"@context": f"{_SPECIFICATION}/context", "@graph": [descriptor, present(root), *graph.entities.values()]}
