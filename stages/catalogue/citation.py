"""CITATION.cff, in Citation File Format 1.2.0, as people type it.

A `Citation` has all that the catalogues require, and its text holds no control character. Beyond CFF's own
required fields that means a date and a licence: RO-Crate needs both, and Zenodo would fill in today and CC0.
"""

from __future__ import annotations

from dataclasses import dataclass

from evibag.stages.catalogue import forms
from evibag.stages.catalogue.licences import spdx_identifiers, spdx_url
from evibag.stages.catalogue.problems import Problems, Unreadable, refuse
from evibag.stages.catalogue.yaml_fields import Fields, one_line
from evibag.stages.catalogue.yaml_tree import read_yaml

CITATION = "CITATION.cff"

_KEYS = (
    *("abstract", "authors", "cff-version", "commit", "contact", "date-released", "doi", "identifiers", "keywords"),
    *("license", "license-url", "message", "preferred-citation", "references", "repository", "repository-artifact"),
    *("repository-code", "title", "type", "url", "version"),
)
_AUTHOR_KEYS = (
    *("address", "affiliation", "alias", "city", "country", "date-end", "date-start", "email", "family-names", "fax"),
    *("given-names", "location", "name", "name-particle", "name-suffix", "orcid", "post-code", "region", "tel"),
    "website",
)
_IDENTIFIER_FORMS = {"doi": forms.doi, "url": forms.url, "swh": one_line, "other": one_line}


@dataclass(frozen=True)
class Author:
    name: str
    """In the order in which it is spoken."""
    is_person: bool
    family: str | None = None
    """With its particle: `van der Berg`."""
    given: str | None = None
    suffix: str | None = None
    affiliation: str | None = None
    orcid: str | None = None
    website: str | None = None

    @property
    def orcid_url(self) -> str | None:
        return f"https://orcid.org/{self.orcid}" if self.orcid else None


@dataclass(frozen=True)
class Work:
    """What a reference to a work needs."""

    title: str
    authors: tuple[Author, ...]
    year: str | None
    doi: str | None
    url: str | None
    version: str | None
    venue: str | None = None

    @property
    def link(self) -> str | None:
        return forms.doi_url(self.doi) if self.doi else self.url


@dataclass(frozen=True)
class Citation:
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
        return {spdx_url(name): name for name in self.licences}


def _author(fields: Fields) -> Author:
    fields.allow(_AUTHOR_KEYS)
    fields.require(
        *("name", "family-names", "given-names", "alias"),
        remedy="Give family-names and given-names for a person, or name for an organisation.",
    )
    given, particle, family, suffix = map(fields.text, ("given-names", "name-particle", "family-names", "name-suffix"))
    family = f"{particle} {family}" if particle and family else family
    entity, alias = fields.text("name"), fields.text("alias")
    spoken = " ".join(filter(None, (given, family, suffix))) if given or family else None
    return Author(
        name=spoken or entity or alias or "",
        is_person=bool(spoken or not entity),
        family=family,
        given=given,
        suffix=suffix,
        affiliation=fields.text("affiliation"),
        orcid=fields.text("orcid", forms.orcid),
        website=fields.text("website", forms.url),
    )


def _identifier_type(text: str) -> str:
    if text.lower() not in _IDENTIFIER_FORMS:
        raise ValueError("doi, url, swh or other.")
    return text.lower()


def _identifiers(fields: Fields) -> dict[str, str]:
    """The first of each type."""
    found: dict[str, str] = {}
    for item in fields.mappings("identifiers", "`type: doi` and `value: 10.5281/zenodo.1234`"):
        item.allow(("description", "type", "value"))
        item.require("type")
        item.require("value")
        kind = item.text("type", _identifier_type) or "other"
        if value := item.text("value", _IDENTIFIER_FORMS[kind]):
            found.setdefault(kind, value)
    return found


def _work(fields: Fields, year: str | None, venue: str | None = None) -> Work:
    fields.require("title")
    fields.require("authors", remedy="List at least one person or organisation.")
    identifiers = _identifiers(fields)
    places = [fields.text("url", forms.url), identifiers.get("url")]
    places += [fields.text(key, forms.url) for key in ("repository-artifact", "repository")]
    urls = list(filter(None, places))
    return Work(
        title=fields.text("title") or "",
        authors=tuple(map(_author, fields.mappings("authors", "`family-names:` and `given-names:`, or `name:`"))),
        year=year,
        doi=fields.text("doi", forms.doi) or identifiers.get("doi") or forms.doi_among(urls),
        url=urls[0] if urls else None,
        version=fields.text("version"),
        venue=venue,
    )


def _preferred(fields: Fields) -> Work | None:
    papers = fields.mappings("preferred-citation", "`title:` and `authors:`")
    if not papers:
        return None
    paper = papers[0]
    dated = paper.text("date-published", forms.day) or paper.text("date-released", forms.day)
    year = paper.text("year") or (dated[:4] if dated else None)
    return _work(paper, year, paper.text("journal") or paper.text("collection-title"))


def _licences(fields: Fields) -> tuple[str, ...]:
    fields.require("license", "license-url", remedy="Give an SPDX identifier, such as CC-BY-4.0, or a license-url.")
    known, found = spdx_identifiers(), []
    for item in fields.items("license"):
        if not isinstance(item.value, str):
            fields.problems.add(item.line, "license must be an SPDX identifier, or a list of them.")
        elif (name := item.value.strip().lower()) in known:
            found.append(known[name])
        else:
            what = "an SPDX identifier, which license must be (for other terms, give license-url instead)"
            fields.problems.unknown(item.line, item.value, what, known.values())
    return tuple(dict.fromkeys(found))


def _cff_version(text: str) -> str:
    if text not in ("1.0.3", "1.1.0", "1.2.0"):
        raise ValueError("a version of CFF that evibag reads. Write 1.2.0.")
    return text


def _type(text: str) -> str:
    if text.lower() not in ("dataset", "software"):
        raise ValueError("dataset or software.")
    return text


def _citation(fields: Fields) -> Citation:
    fields.allow(_KEYS)
    fields.require("cff-version", remedy="Add `cff-version: 1.2.0`.")
    fields.require("message", remedy="Add `message: If you use this data, please cite it.`")
    fields.require("date-released", remedy="Give the day of publication as YYYY-MM-DD: evibag reads no clock.")
    fields.text("cff-version", _cff_version)
    fields.text("type", _type)
    released = fields.text("date-released", forms.day) or ""
    return Citation(
        work=_work(fields, released[:4]),
        message=fields.text("message") or "",
        released=released,
        licences=_licences(fields),
        licence_url=fields.text("license-url", forms.url),
        abstract=fields.text("abstract", str),
        keywords=fields.texts("keywords"),
        code=fields.text("repository-code", forms.url),
        preferred=_preferred(fields),
    )


def examine_citation(data: bytes) -> tuple[Citation | None, Problems]:
    """The citation is sound only if there are no problems."""
    problems = Problems(CITATION)
    try:
        top = read_yaml(data, problems)
    except Unreadable:
        return None, problems
    if isinstance(top.value, str | list):
        problems.add(top.line, "it must hold fields, one a line, such as `title: My study`.")
        return None, problems
    return _citation(Fields(top.value or {}, problems)), problems


def read_citation(data: bytes) -> Citation:
    citation, problems = examine_citation(data)
    refuse(problems)
    assert citation
    return citation
