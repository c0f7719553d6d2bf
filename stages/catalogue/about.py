"""Reading the two files in which the authors describe a study. The JSON Schemas in `data/` have the rules.

CITATION.cff follows Citation File Format 1.2.0. Only CFF's own required fields must be there.

rai.json holds the authors' own statements, under the names of Croissant's Responsible AI vocabulary. A key may be in
any letter case, with or without its prefix.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue import identifiers
from evibag.stages.catalogue.input_files import InputFile, load_schema, parse_json, parse_yaml, raise_problems, tidy

CITATION, RAI = "CITATION.cff", "rai.json"
YES, NO = "Yes.", "No."
UNNAMED = "Unnamed author"
"""Stands in a list of authors for a person whom CFF allows to have no name."""
_NORMAL_FORMS = {"#/$defs/days": identifiers.day, "#/$defs/urls": identifiers.url}


@dataclass(frozen=True)
class Author:
    """A person or an organisation. `name` has the given name first, and `family` includes a particle: `van Berg`."""

    name: str
    is_person: bool
    family: str | None = None
    given: str | None = None
    suffix: str | None = None
    affiliation: str | None = None
    orcid: str | None = None
    website: str | None = None

    @property
    def orcid_url(self) -> str | None:
        """The author's page at orcid.org, if there is an ORCID."""
        return f"https://orcid.org/{self.orcid}" if self.orcid else None


@dataclass(frozen=True)
class Work:
    """The fields of a bibliographic reference, to the study or to a paper about it."""

    title: str
    authors: tuple[Author, ...]
    year: str | None
    doi: str | None
    url: str | None
    version: str | None
    venue: str | None = None
    other_dois: tuple[str, ...] = ()
    """The DOIs that are listed, if none of them can be taken for the work's own."""

    @property
    def link(self) -> str | None:
        """The DOI's URL, or else the work's own."""
        return identifiers.doi_url(self.doi) if self.doi else self.url


@dataclass(frozen=True)
class Citation:
    """A checked CITATION.cff. `work` is the study, `code` its repository's URL, and `preferred` the paper to cite."""

    work: Work
    message: str
    released: str | None
    licences: tuple[str, ...]
    """SPDX identifiers, any one of which applies."""
    licence_url: str | None
    abstract: str | None
    keywords: tuple[str, ...]
    code: str | None
    preferred: Work | None

    @property
    def licence_links(self) -> dict[str, str]:
        """Each licence's name, by its URL. CFF keeps `license-url` for a licence that SPDX does not list."""
        if self.licence_url and not self.licences:
            return {self.licence_url: self.licence_url}
        return {identifiers.spdx_url(name): name for name in self.licences}


def _one_line(text: str) -> str:
    return " ".join(filter(None, text.split("\n")))


def _text(fields: Json, key: str, normalise: Callable[[str], str] = _one_line) -> str | None:
    return normalise(fields[key]) if fields.get(key) else None


def _items(fields: Json, key: str) -> list[Json]:
    """Return a field's items that are not empty. A single value counts as a list of one."""
    value = fields.get(key)
    return [item for item in (value if isinstance(value, list) else [value]) if item or item in (False, {})]


def _author(fields: Json) -> Author:
    given, family, suffix = (_text(fields, key) for key in ("given-names", "family-names", "name-suffix"))
    if family and (particle := _text(fields, "name-particle")):
        family = f"{particle} {family}"
    personal_name = " ".join(filter(None, (given, family, suffix))) if given or family else None
    organisation = _text(fields, "name")
    return Author(
        name=personal_name or organisation or _text(fields, "alias") or UNNAMED,
        is_person=bool(personal_name or not organisation),
        family=family,
        given=given,
        suffix=suffix,
        affiliation=_text(fields, "affiliation"),
        orcid=_text(fields, "orcid", identifiers.orcid),
        website=_text(fields, "website", identifiers.url),
    )


def _identifiers(fields: Json, kind: str) -> list[str]:
    return [item["value"] for item in _items(fields, "identifiers") if item["type"].lower() == kind]


def _work(fields: Json, year: str | None, venue: str | None = None, paper_doi: str | None = None) -> Work:
    """Read a work. Without a `doi` field, its DOI is the only one that it lists, unless that is the paper's."""
    listed = list(dict.fromkeys(_identifiers(fields, "url")))
    repositories = [*_items(fields, "repository-artifact"), *_items(fields, "repository")]
    named = [*_identifiers(fields, "doi"), *_items(fields, "url"), *listed, *repositories]
    # DOIs that differ only in letter case are one DOI.
    dois = {doi.lower(): doi for doi in map(identifiers.doi_at, named) if doi}
    own = _text(fields, "doi", identifiers.doi)
    if not own and len(dois) == 1 and (paper_doi or "").lower() not in dois:
        (own,) = dois.values()
    # Likewise, neither one of several listed URLs nor the URL of another DOI is taken for its home page.
    addresses = [*listed, *repositories] if len(listed) == 1 else repositories
    homes = [url for url in addresses if identifiers.doi_at(url) in (None, own)]
    return Work(
        title=_one_line(fields["title"]),
        authors=tuple(map(_author, _items(fields, "authors"))),
        year=year,
        doi=own,
        url=_text(fields, "url", identifiers.url) or (identifiers.url(homes[0]) if homes else None),
        version=_text(fields, "version"),
        venue=venue,
        other_dois=() if own else tuple(dois.values()),
    )


def _paper(fields: Json) -> Work:
    day = _text(fields, "date-published", identifiers.day) or _text(fields, "date-released", identifiers.day)
    year = _text(fields, "year") or (day and day[:4])
    return _work(fields, year, _text(fields, "journal") or _text(fields, "collection-title"))


def read_citation(data: bytes) -> Citation:
    """Return the citation in the bytes of a CITATION.cff, or raise `catalogue.invalid` with all its problems."""
    fields = _fields_of(CITATION, data)
    released, papers = _text(fields, "date-released", identifiers.day), _items(fields, "preferred-citation")
    preferred = _paper(papers[0]) if papers else None
    return Citation(
        work=_work(fields, released and released[:4], paper_doi=preferred.doi if preferred else None),
        message=_one_line(fields["message"]),
        released=released,
        licences=tuple(dict.fromkeys(map(identifiers.licence, _items(fields, "license")))),
        licence_url=_text(fields, "license-url", identifiers.url),
        abstract=_text(fields, "abstract", str),
        keywords=tuple(dict.fromkeys(map(_one_line, _items(fields, "keywords")))),
        code=_text(fields, "repository-code", identifiers.url),
        preferred=preferred,
    )


@dataclass(frozen=True)
class Statement:
    """What the authors wrote in one field. `name` has its prefix, and a boolean is the text `YES` or `NO`."""

    name: str
    heading: str
    texts: tuple[str, ...]


def _tidied(value: Json) -> Json:
    """Tidy each text, spell integers as text, and drop nulls from lists."""
    if isinstance(value, list):
        return [_tidied(item) for item in value if item is not None]
    return tidy(str(value)) if type(value) in (str, int) else value


def _parse_rai(file: InputFile) -> Json:
    """Parse rai.json, rename each key to the schema's spelling, and report those that are unknown or repeated."""
    if not isinstance(given := parse_json(file), dict):
        return given
    names = {key: name for name in load_schema("rai")["properties"] for key in (name, name.partition(":")[2])}
    by_lower = {key.lower(): name for key, name in names.items()}
    fields = {}
    for key, value in given.items():
        name, line = by_lower.get(key.lower()), file.lines.get((key,), 0)
        if name is None:
            file.report_unknown(line, key, "a Responsible AI field", names)
        elif name in fields:
            file.report(line, f"{name} is given twice. Keep one.")
        else:
            fields[name], file.lines[(name,)] = _tidied(value), line
    return fields


def read_rai(data: bytes) -> tuple[Statement, ...]:
    """Return the statements that are not empty, in the schema's order, or raise `catalogue.invalid`."""
    fields, statements = _fields_of(RAI, data), []
    for name, rule in load_schema("rai")["properties"].items():
        items, normalise = _items(fields, name), _NORMAL_FORMS.get(rule["$ref"], str)
        if texts := tuple(YES if item is True else NO if item is False else normalise(item) for item in items):
            statements.append(Statement(name, rule["title"], texts))
    return tuple(statements)


_READERS = {CITATION: (parse_yaml, "citation"), RAI: (_parse_rai, "rai")}
READ_NAMES = tuple(_READERS)


def _fields_of(name: str, data: bytes) -> Json:
    raise_problems(file := InputFile(name, data, *_READERS[name]))
    return file.fields


def check_about(files: Mapping[str, bytes]) -> None:
    """Check CITATION.cff and rai.json, if `files` has them. Raise one `catalogue.invalid` error for all problems."""
    raise_problems(*(InputFile(name, files[name], *_READERS[name]) for name in READ_NAMES if name in files))
