"""A profile: all that a version of the format fixes. Its files are in `data/`, and never change once released.

A new profile is a module named as its files are, and a line in `registry.py`. Its own rules are a subclass of
`Payload`, which a line in `verifier/one_pass.py` names.
"""

from __future__ import annotations

import json
import pkgutil
import re
from dataclasses import dataclass
from functools import cache, cached_property

from evibag.bundle import paths
from evibag.bundle.profiles import limits
from evibag.bundle.profiles.shapes import pattern_of

ENVELOPE, MEMBER, LIMITATION, VALIDATION, DICTIONARY = PACKAGING = (
    "bundle",
    "contents-row",
    "limitation-row",
    "validation",
    "dictionary",
)


@dataclass(frozen=True)
class Profile:
    """One released version of the format, for a run's bundle or for a study."""

    name: str
    stem: str
    """How the names of its files in `data/` begin."""
    schemas: tuple[str, ...] = PACKAGING
    """The names of the JSON Schemas of its metadata, which each bundle holds."""
    limits: str = limits.PROFILE
    bag: str = paths.BAG
    """The folder that its archive unpacks to."""
    classes: tuple[str, ...] = ("withheld", "restricted", "redacted", "internal", "public", "undeclared")
    """The classes that it can give a file, to say who may see it. Format 1 has none."""
    class_key: str = "file_class"
    """The field of `Member` that holds an inventory row's `class`."""
    names_every_referrer: bool = True
    """Whether a limitation row about a reference lists all the documents that make it, or only the first."""
    has_history: bool = False
    """Whether its envelope has `previous`, and its run rows have `shipped` and `was`."""

    @property
    def is_study(self) -> bool:
        """True if its bundles hold other bundles, in place of one run's files."""
        return self.bag == paths.STUDY_BAG

    def _file(self, name: str) -> bytes:
        return pkgutil.get_data(__package__, f"data/{self.stem}.{name}") or b""

    @property
    def readme(self) -> bytes:
        """The `data/README.md` of each of its bundles."""
        return self._file("README.md")

    def schema(self, name: str) -> bytes:
        """Return one of its `schemas`."""
        return self._file(f"{name}.schema.json")

    def shape(self, name: str) -> re.Pattern[str]:
        """Return a pattern that matches exactly the canonical documents that one of its `schemas` admits."""
        return _shape(self, name)

    @cached_property
    def contracts(self) -> frozenset[str]:
        """The values of `schema_version` that make a file a RAES document."""
        return frozenset(self._file("raes-contracts.txt").decode().split())

    @cached_property
    def media_types(self) -> frozenset[str]:
        """The declared media types that a row repeats. Any other is free text."""
        return frozenset(self._file("media-types.txt").decode().split())


@cache
def _shape(profile: Profile, name: str) -> re.Pattern[str]:
    return re.compile(pattern_of(json.loads(profile.schema(name))), re.ASCII)
