"""The options of an export, apart from its source, output, trust input and key: as they are given, and once checked."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, Unpack

from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import CLASSES, SENSITIVITIES, UNDECLARED, WITHHELD
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.limitations import LimitationCount, allowed_codes, not_allowed
from evibag.bundle.metadata.mappings import MappingVersion, select
from evibag.bundle.profiles.registry import RULES
from evibag.cas.base.arguments import StrPath, as_list, require_one_of, words_in
from evibag.cas.base.errors import CasCode
from evibag.pipeline.stage_keys import release_of
from evibag.stages.values.settings import Choices, Recorded

_CONTENT = "content"


class Keywords(TypedDict, total=False):
    """The flags of `evibag export`, as every function that exports or plans takes them."""

    projections: str | Iterable[str]
    withheld: str | None
    omit: str | Iterable[str]
    omit_path: str | Iterable[str]
    compress: str
    strict: bool
    allow: str | Iterable[str]
    recheck: bool
    attestation: StrPath | None
    store: StrPath | None


def _classes_omitted_by(name: str) -> set[str]:
    """Return what `--omit name` omits. A sensitivity adds all stricter classes, and `internal` adds `undeclared`."""
    if name in (WITHHELD, UNDECLARED):
        return {name}
    stricter = {WITHHELD, *SENSITIVITIES[0 if name == _CONTENT else SENSITIVITIES.index(name) :]}
    return stricter | {UNDECLARED} if "internal" in stricter else stricter


def _choices(withheld: str | None, omit: list[str], globs: list[str]) -> Choices:
    """Check `--withheld`, `--omit` and `--omit-path` against each other."""
    require_one_of(withheld, ("include", "omit"), "a choice for withheld content")
    omitted: set[str] = set()
    for name in omit:
        require_one_of(name, (*CLASSES, _CONTENT), "a class")
        omitted |= _classes_omitted_by(name)
        if WITHHELD in omitted and withheld == "include":
            raise CasCode.USAGE(
                f"--omit {name} leaves out withheld files too, which contradicts --withheld include.",
                "Leave out one of the two. --omit-path leaves out single files.",
            )
    others = tuple(sorted(omitted - {WITHHELD}))
    return Choices("omit" if WITHHELD in omitted else withheld, others, tuple(sorted(set(globs))))


@dataclass(frozen=True)
class Options:
    """`Keywords`, once they have been checked."""

    projections: tuple[MappingVersion, ...]
    choices: Choices
    compress: str
    allowed: frozenset[str] | None
    """The limitations that do not stop the export. None for all."""
    recheck: bool
    attestation: Path | None
    store: StrPath | None
    replayed: Envelope | None = None
    """A bundle that is being rebuilt, whose releases and revision are recorded in place of the installed ones."""

    @classmethod
    def of(cls, **given: Unpack[Keywords]) -> Options:
        """Check the keywords. Raises `EvibagError` for a bad value, and `TypeError` for an unknown keyword."""
        if unknown := given.keys() - Keywords.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        compress, attestation = given.get("compress", "none"), given.get("attestation")
        require_one_of(compress, ("none", "zstd"), "a compression")
        return cls(
            select(as_list(given.get("projections", ()))),
            _choices(given.get("withheld"), words_in(given.get("omit", ())), as_list(given.get("omit_path", ()))),
            compress,
            allowed_codes(given.get("strict", False), given.get("allow", ())),
            given.get("recheck", False),
            None if attestation is None else Path(attestation),
            given.get("store"),
        )

    def recording(self, *libraries: str) -> Recorded:
        """The releases of these libraries that a bundle is to record: the installed ones, unless it is replayed."""
        replayed = self.replayed.libraries if self.replayed else {}
        return Recorded({name: replayed.get(name) or release_of(name) for name in sorted(libraries)})

    def recorded(self) -> Recorded:
        """What the envelope records: the releases of RAES and the projections' libraries, and the rules revision."""
        libraries = self.recording("raes", *(name for mapping in self.projections for name in mapping.libraries))
        rules = RULES if self.replayed is None or self.replayed.rules is None else self.replayed.rules
        return Recorded(libraries.libraries, rules)

    def require_allowed(self, limitations: Iterable[LimitationCount]) -> None:
        """Under `--strict`, refuse any limitation that `--allow` does not name."""
        if met := not_allowed(limitations, self.allowed):
            raise Code.STRICT(f"Nothing was published, because of limitations that are not allowed: {met}.")
