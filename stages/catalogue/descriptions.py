"""Writing the two JSON-LD descriptions of a deposit.

- croissant.json (Croissant 1.1) has a record set for each table, and a field for each leaf column. A leaf column under
  lists is an array field, with one dimension for each list. Croissant's transforms reach into the items of one list
  and no further, so a column of a struct under two lists has no field.
- ro-crate-metadata.json (RO-Crate 1.3) describes the deposit folder and each file in it.
"""

from __future__ import annotations

from collections.abc import Mapping

from evibag.bundle.report.words import counted
from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue.about import YES, Author, Statement, Work
from evibag.stages.catalogue.deposit import ARCHIVE, ARCHIVE_MEANING, ARCHIVE_TYPE, CRATE, Deposit, File, Leaf, Table
from evibag.stages.catalogue.markup import bibtex, present
from evibag.stages.values.rows import media_type_of

_CROISSANT_TERMS = (
    *("arrayShape", "citeAs", "column", "containedIn", "equivalentProperty", "extract", "field", "fileObject"),
    *("fileProperty", "fileSet", "format", "includes", "isArray", "isLiveDataset", "jsonPath", "key", "md5"),
    *("parentField", "path", "recordSet", "references", "regex", "repeated", "replace", "samplingRate", "separator"),
    *("source", "subField", "transform"),
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "dct": "http://purl.org/dc/terms/",
    "prov": "http://www.w3.org/ns/prov#",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "sc": "https://schema.org/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "description": {"@container": "@language"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "name": {"@container": "@language"},
} | {term: f"cr:{term}" for term in _CROISSANT_TERMS}
_CORE, _RAI = "http://mlcommons.org/croissant/1.1", "http://mlcommons.org/croissant/RAI/1.0"
_TYPES = {
    "bool": "sc:Boolean",
    "double": "sc:Float",
    "int64": "sc:Integer",
    "string": "sc:Text",
    "timestamp": "sc:DateTime",
}
# The name under which Croissant's readers know Parquet.
_PARQUET = "application/x-parquet"


def _croissant_creator(author: Author) -> Json:
    kind = "sc:Person" if author.is_person else "sc:Organization"
    affiliation = author.affiliation and {"@type": "sc:Organization", "name": author.affiliation}
    return present(
        {"@type": kind, "name": author.name, "url": author.orcid_url or author.website, "affiliation": affiliation}
    )


def _statement_value(statement: Statement) -> Json:
    """Return a rai.json statement in the JSON-LD type that Croissant gives its field."""
    name, texts = statement.name, statement.texts
    if name == "rai:hasSyntheticData":
        return texts == (YES,)
    if name == "prov:wasDerivedFrom":
        return [{"@id": url} for url in texts]
    if name == "prov:wasGeneratedBy":
        return [{"@type": "prov:Activity", "description": text} for text in texts]
    return texts[0] if len(texts) == 1 else texts


def _file_object(deposit: Deposit, identifier: str, file: File, encoding: str) -> Json:
    return {
        "@type": "cr:FileObject",
        "@id": identifier,
        "name": file.name,
        "contentUrl": deposit.address(file.url),
        "contentSize": f"{file.blob.size} B",
        "encodingFormat": encoding,
        "sha256": file.sha256,
    }


def _reachable(leaf: Leaf) -> bool:
    """True if at most one list lies above the leaf's struct, so that a transform can extract it."""
    return leaf.column.rpartition(".")[0].count("[]") <= 1


def _field(table: Table, leaf: Leaf) -> Json:
    name, lists = leaf.column.replace("[]", ""), leaf.column.count("[]")
    column = name.partition(".")[0]
    # One JSONPath leads to the list, if there is one, and a second leads from each item to the leaf.
    steps = [step.strip(".") for step in leaf.column.removeprefix(column).split("[]")]
    transforms = [{"jsonPath": f"$.{step}"} for step in steps if step]
    source = {"fileObject": {"@id": table.file.name}, "extract": {"column": column}, "transform": transforms}
    return present(
        {
            "@type": "cr:Field",
            "@id": f"{table.name}/{name}",
            "name": name,
            "description": leaf.meaning or (leaf.source and f"From {leaf.source}, encoded as {leaf.encoding}."),
            "dataType": _TYPES[leaf.type.partition("[")[0]],
            "isArray": True if lists else None,
            "arrayShape": ",".join(["-1"] * lists) or None,
            "source": present(source),
        }
    )


def _record_set(table: Table) -> Json:
    fields = [_field(table, leaf) for leaf in table.leaves if _reachable(leaf)]
    description = f"{table.meaning} {counted(table.rows, 'row')}."
    if deeper := len(table.leaves) - len(fields):
        description += f" The Parquet file has {counted(deeper, 'more column')}, in lists within lists."
    return {"@type": "cr:RecordSet", "@id": table.name, "name": table.name, "description": description, "field": fields}


def croissant(deposit: Deposit) -> Json:
    """Return the deposit's Croissant description as JSON-LD."""
    citation, work = deposit.citation, deposit.citation.work
    statements = {statement.name: _statement_value(statement) for statement in deposit.statements}
    return present(
        {
            "@context": _CONTEXT,
            "@type": "sc:Dataset",
            "conformsTo": [_CORE, _RAI] if statements else _CORE,
            "name": work.title,
            "description": deposit.description,
            "creator": [_croissant_creator(author) for author in work.authors],
            "datePublished": citation.released,
            "version": work.version,
            "license": list(citation.licence_links),
            "url": work.url or work.link or citation.code or deposit.files_at,
            "identifier": work.link if work.doi else None,
            "keywords": citation.keywords,
            "citeAs": bibtex(work),
            **statements,
            # Not a FileObject, which needs a digest: the archive contains this very file.
            "isBasedOn": {
                "@type": "sc:DataDownload",
                "name": ARCHIVE,
                "description": ARCHIVE_MEANING,
                "contentUrl": deposit.address(ARCHIVE),
                "encodingFormat": ARCHIVE_TYPE,
            },
            "distribution": [
                *(_file_object(deposit, table.file.name, table.file, _PARQUET) for table in deposit.tables),
                *(_file_object(deposit, f"about/{file.url}", file, media_type_of(file.name)) for file in deposit.about),
            ],
            "recordSet": [_record_set(table) for table in deposit.tables],
        }
    )


_RO_CRATE = "https://w3id.org/ro/crate/1.3"


class _CrateGraph:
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
    citation, work, graph = deposit.citation, deposit.citation.work, _CrateGraph()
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
    descriptor = {"@id": CRATE, "@type": "CreativeWork", "conformsTo": {"@id": _RO_CRATE}, "about": {"@id": "./"}}
    return {"@context": f"{_RO_CRATE}/context", "@graph": [descriptor, present(root), *graph.entities.values()]}
