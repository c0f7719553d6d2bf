"""Reading CITATION.cff (Citation File Format 1.2.0) into a `Citation`.

`data/citation.schema.json` has the rules. Beyond CFF's own required fields it needs a date and a licence: RO-Crate
requires both, and Zenodo would otherwise fill in today's date and CC0.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue import identifiers
from evibag.stages.catalogue.input_files import InputFile, Unreadable, parse_yaml, raise_problems

CITATION = "CITATION.cff"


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

    @property
    def link(self) -> str | None:
        """The DOI's URL, or else the work's own."""
        return identifiers.doi_url(self.doi) if self.doi else self.url


@dataclass(frozen=True)
class Citation:
    """A checked CITATION.cff. `work` is the study, `code` its repository's URL, and `preferred` the paper to cite."""

    work: Work
    message: str
    released: str
    licences: tuple[str, ...]
    """SPDX identifiers, any one of which applies. Empty only if there is a `licence_url`."""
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
    return list(filter(None, value if isinstance(value, list) else [value]))


def _author(fields: Json) -> Author:
    given, family, suffix = (_text(fields, key) for key in ("given-names", "family-names", "name-suffix"))
    if family and (particle := _text(fields, "name-particle")):
        family = f"{particle} {family}"
    personal_name = " ".join(filter(None, (given, family, suffix))) if given or family else None
    organisation = _text(fields, "name")
    return Author(
        name=personal_name or organisation or _text(fields, "alias") or "",
        is_person=bool(personal_name or not organisation),
        family=family,
        given=given,
        suffix=suffix,
        affiliation=_text(fields, "affiliation"),
        orcid=_text(fields, "orcid", identifiers.orcid),
        website=_text(fields, "website", identifiers.url),
    )


def _work(fields: Json, year: str | None, venue: str | None = None) -> Work:
    # Reversed, so that the first identifier of each type wins.
    listed = {item["type"].lower(): item["value"] for item in reversed(_items(fields, "identifiers"))}
    addresses = (fields.get("url"), listed.get("url"), fields.get("repository-artifact"), fields.get("repository"))
    urls = [identifiers.url(address) for address in addresses if address]
    doi = fields.get("doi") or listed.get("doi")
    return Work(
        title=_one_line(fields["title"]),
        authors=tuple(map(_author, _items(fields, "authors"))),
        year=year,
        doi=identifiers.doi(doi) if doi else identifiers.doi_among(urls),
        url=urls[0] if urls else None,
        version=_text(fields, "version"),
        venue=venue,
    )


def _paper(fields: Json) -> Work:
    day = _text(fields, "date-published", identifiers.day) or _text(fields, "date-released", identifiers.day)
    year = _text(fields, "year") or (day and day[:4])
    return _work(fields, year, _text(fields, "journal") or _text(fields, "collection-title"))


def check_citation(file: InputFile) -> Json:
    """Record the file's problems in `file`. Return its fields, which can be used only if there is no problem."""
    with suppress(Unreadable):
        fields = parse_yaml(file)
        file.validate(fields, "citation")
        return fields


def read_citation(data: bytes) -> Citation:
    """Return the citation in the bytes of a CITATION.cff, or raise `catalogue.invalid` with all its problems."""
    fields = check_citation(file := InputFile(CITATION, data))
    raise_problems(file)
    released, papers = identifiers.day(fields["date-released"]), _items(fields, "preferred-citation")
    return Citation(
        work=_work(fields, released[:4]),
        message=_one_line(fields["message"]),
        released=released,
        licences=tuple(dict.fromkeys(map(identifiers.licence, _items(fields, "license")))),
        licence_url=_text(fields, "license-url", identifiers.url),
        abstract=_text(fields, "abstract", str),
        keywords=tuple(dict.fromkeys(map(_one_line, _items(fields, "keywords")))),
        code=_text(fields, "repository-code", identifiers.url),
        preferred=_paper(papers[0]) if papers else None,
    )
