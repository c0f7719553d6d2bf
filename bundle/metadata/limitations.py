"""The table of limitations that a bundle can disclose, most serious first.

To add one, add a row to `Limitation` and emit it from a stage. Messages, the page and docs/codes.md read this table.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from evibag.cas.base.arguments import require_one_of, words_in
from evibag.cas.base.errors import CasCode, printable

_SEAL_IT = "If the run holds it, use `evibag seal --add`."
_NOT_SEALED = "Ask the sender for it. Nothing here could show that what you get is the one that the run used."
_NO_EVIDENCE = "Count it among the runs that were expected, and ask the sender what became of it."


class _Row(NamedTuple):
    code: str
    meaning: str
    """Written into each bundle that has the limitation, so a change to it changes roots. The other texts are not."""
    remedy: str
    """What the exporter can do about it."""
    advice: str
    """What a recipient can do about it."""
    unit: str = "case"
    """What its count counts."""
    grave: bool = False
    """True if summaries of many runs name the runs that have it."""
    mark: str = ""
    """Its label in the page's diagram, on the kinds of file that it concerns."""
    missing_role: str = ""
    """The role of which the bundle has no file, if that is what it means."""
    fate: str = ""
    """For a reference that does not resolve, the end of the sentence "The target ..."."""


class Limitation(Enum):
    """A kind of gap or fault that a bundle discloses. Each has the fields of `_Row` as attributes."""

    CONTENT_MISSING = _Row(
        "content.missing",
        "An evidence record's content is not in the bundle.",
        remedy="If the file still exists, put it back in the run and export again.",
        advice="You cannot check what these records describe. Ask the sender for it, and check what you get against "
        "the digest.",
        unit="pointer",
        mark="content missing",
        grave=True,
    )
    RUN_REFUSED = _Row(
        "run.refused",
        "A run of the study could not be exported, so its evidence is not here.",
        remedy="Mend the run, and make the study again.",
        advice=_NO_EVIDENCE,
        unit="run",
    )
    RUN_UNSEALED = _Row(
        "run.unsealed",
        "A run of the study has no seal, so its evidence is not here.",
        remedy="Seal it with `evibag seal RUN --key KEY --all`.",
        advice=_NO_EVIDENCE,
        unit="run",
    )
    RUN_ABSENT = _Row(
        "run.absent",
        "A run that was expected in the study was not found.",
        remedy="Add the run to the sources.",
        advice=_NO_EVIDENCE,
        unit="run",
    )
    RUN_REPEATED = _Row(
        "run.repeated",
        "A run was given again under another label, and is here only once.",
        remedy="Remove the copy from the sources.",
        advice="Count the run once.",
        unit="run",
    )
    RUN_WITHDRAWN = _Row(
        "run.withdrawn",
        "The publisher withdrew a run, so its evidence is not here. Its row gives the reason.",
        remedy="A withdrawal stays on record in every later version.",
        advice="Read the publisher's reason, and judge whether leaving the run out could bias the results.",
        unit="run",
    )
    WITHHELD_OMITTED = _Row(
        "content.withheld-omitted",
        "Withheld content was checked and left out; only its digest and size are here.",
        remedy="Export from the run with --withheld include to ship it.",
        advice="If you are entitled to it, ask the sender for an edition that has it.",
        unit="file",
        mark="withheld",
    )
    OMITTED = _Row(
        "content.omitted",
        "A file was checked and left out of this edition; only its digest, size and class are here.",
        remedy="Export from the run, or from a larger edition, to ship it.",
        advice="If you need it, ask the sender for an edition that has it.",
        unit="file",
        mark="not in this edition",
    )
    SECRET_OMITTED = _Row(
        "file.secret-omitted",
        "A private key or .env file that no record declares as evidence was left out.",
        remedy="Keep such files out of the seal.",
        advice="It is not evidence, so there is nothing to do.",
        unit="file",
        mark="key or .env file",
    )
    UNAUTHENTICATED = _Row(
        "source.unauthenticated",
        "Nobody vouched for the run's seal; only its integrity was checked.",
        remedy="Export with --trust or --pin.",
        advice="Ask whoever made the run for its seal's digest, and compare it with the bundle's.",
        unit="run",
        grave=True,
    )
    NONCONFORMING = _Row(
        "document.nonconforming",
        "A document fails validation under the recorded RAES release, and is shipped unchanged.",
        remedy="RAES changes between releases. To validate with the one that wrote the run, export with --raes "
        "VERSION.",
        advice="It is shipped as it was sealed. Read it with `evibag cat`, and judge whether the fault matters to you.",
        unit="fault",
        mark="nonconforming",
        grave=True,
    )
    UNREADABLE = _Row(
        "document.unreadable",
        "A sealed file looks like a document but cannot be read as one, so its pointers were not followed.",
        remedy="Seal the files that it points to with `evibag seal --add`.",
        advice="Read it with `evibag cat`. Files that it names may not be in the bundle.",
        unit="file",
        mark="unreadable",
        grave=True,
    )
    OTHER_RUN = _Row(
        "document.other-run",
        "A document belongs to another run, and is shipped unchanged.",
        remedy="Check what the producer sealed.",
        advice="Do not count it as evidence of this run.",
        unit="document",
        mark="of another run",
        grave=True,
    )
    CHECK_FAILED = _Row(
        "check.failed",
        "Documents do not agree with each other in one of the cross-document checks.",
        remedy="`evibag inspect` names the check and the documents.",
        advice="Read the documents with `evibag cat` before you rely on how they fit together.",
        unit="fault",
        mark="check failed",
        grave=True,
    )
    NOT_VALIDATED = _Row(
        "document.not-validated",
        "The recorded RAES release has neither a schema nor a validator for a document's contract.",
        remedy="Export with --raes and a release that has the contract.",
        advice="Do not take it that the document is valid. Read it with `evibag cat`.",
        unit="document",
        mark="not validated",
    )
    SEAL_LIMITATION = _Row(
        "seal.limitation",
        "The producer's seal lists a limitation, or says that it is incomplete.",
        remedy="Read it in data/seal/seal.json.",
        advice="These are the producer's own words. Allow for them when you use the evidence.",
        unit="statement",
        grave=True,
    )
    PASSED_OVER = _Row(
        "seal.passed-over",
        "Files in the run's folder were passed over when it was sealed, such as keys, links or other tools' files.",
        remedy="`evibag seal` lists them. Seal any that is evidence with --add.",
        advice="They are not in the bundle. Ask the sender if you think that any was evidence.",
        unit="kind",
    )
    NO_RUN = _Row(
        "source.missing-run",
        "The bundle holds no readable RAES run record.",
        remedy="Have the producer write and seal one.",
        advice="Nothing here gives the run's status or outcome in RAES's terms. Ask the sender.",
        missing_role="raes/run",
        grave=True,
    )
    NO_TASK = _Row(
        "source.missing-task",
        "The bundle holds no readable task.",
        remedy=_SEAL_IT,
        advice=_NOT_SEALED,
        missing_role="raes/task",
    )
    NO_AUTHORING_INPUT = _Row(
        "source.missing-authoring-input",
        "The bundle holds no readable authoring input.",
        remedy=_SEAL_IT,
        advice=_NOT_SEALED,
        missing_role="raes/authoring-input",
    )
    NO_CAPTURE_SPEC = _Row(
        "source.missing-capture-spec",
        "The bundle holds no readable capture spec.",
        remedy=_SEAL_IT,
        advice=_NOT_SEALED,
        missing_role="raes/capture-spec",
    )
    NO_PROVENANCE = _Row(
        "source.missing-provenance",
        "The bundle holds no readable provenance.",
        remedy=_SEAL_IT,
        advice=_NOT_SEALED,
        missing_role="backend/provenance",
    )
    ARTIFACT_MISSING = _Row(
        "artifact.missing",
        "A document points to an artifact that is not in the bundle.",
        remedy="If the run holds it under another name, use `evibag seal --add`.",
        advice="Ask the sender for it, and check what you get against the digest.",
        unit="pointer",
        mark="artifact missing",
    )
    REFERENCE_MISMATCH = _Row(
        "reference.mismatch",
        "A reference finds its target's ID, but not the version, digest or path that it names.",
        remedy="Check what the producer sealed.",
        advice="Do not take it that the document here is the one that was meant. Ask the sender.",
        unit="target",
        mark="mismatch",
        fate="is here only with another version, digest or path",
    )
    REFERENCE_AMBIGUOUS = _Row(
        "reference.ambiguous",
        "A reference fits several documents, so it is joined to none of them.",
        remedy="Seal each run by itself, and join them with `evibag study`.",
        advice="Do not join these by ID alone. Ask the sender which was meant.",
        unit="target",
        mark="ambiguous",
        fate="could be any of several documents",
    )
    REFERENCE_UNRESOLVED = _Row(
        "reference.unresolved",
        "A document refers to a run, task, spec, record or measure that is not in the bundle.",
        remedy=_SEAL_IT,
        advice="If you need it, ask the sender for it by its ID and version.",
        unit="target",
        mark="unresolved",
        fate="is not in the bundle",
    )
    REFERENCE_EXTERNAL = _Row(
        "reference.external",
        "A document refers to something else outside the bundle, such as a scenario, manifest or capability.",
        remedy="Most runs do. Keep those things beside the bundle if readers need them.",
        advice="Most runs have some. If you need one, ask the sender for it by its ID and version.",
        unit="target",
        mark="external",
        fate="is outside the bundle",
    )
    LEFT_OUT = _Row(
        "projection.left-out",
        "A document or row does not fit a projection's mapping and is not in that projection.",
        remedy="Read it from its original, which is in the bundle.",
        advice="Read it from its original, which is in the bundle.",
    )
    NO_OCSF = _Row(
        "projection.no-ocsf",
        "OCSF was asked for, but no mcp-side/ocsf.jsonl ships in this bundle.",
        remedy="If the run holds it: `evibag seal RUN --key KEY --add mcp-side/ocsf.jsonl`, then export with --trust.",
        advice="If you need the OCSF log, ask the sender whether the run had one.",
    )

    def __init__(self, *fields: Any) -> None:
        row = _Row(*fields)
        self.code, self.meaning, self.remedy, self.advice = row.code, row.meaning, row.remedy, row.advice
        self.unit, self.grave, self.fate = row.unit, row.grave, row.fate
        self.mark, self.missing_role = row.mark, row.missing_role


BY_CODE = {limitation.code: limitation for limitation in Limitation}
GRAVE = frozenset(limitation.code for limitation in Limitation if limitation.grave)
OMISSIONS = (Limitation.WITHHELD_OMITTED.code, Limitation.OMITTED.code, Limitation.SECRET_OMITTED.code)
"""The codes whose rows stand for a sealed file that was left out."""

PASSED_OVER_WORDS = {
    "link": "a link or special file",
    "secret": "a private key or .env file",
    "outside-the-run": "in the archive, but not in the run",
    "version-control": "version control's own",
    "dvc": "DVC's own",
    "file-browser": "a file browser's own",
    "editor": "an editor's own",
    "cache": "a cache's own",
}
"""Each reason for `seal.passed-over`, in words."""


@dataclass(frozen=True)
class LimitationCount:
    """How many times a bundle discloses one limitation. The code may be one that only a later release knows."""

    code: str
    count: int
    meaning: str

    @property
    def remedy(self) -> str | None:
        """What the exporter can do about it. None for an unknown code."""
        return BY_CODE[self.code].remedy if self.code in BY_CODE else None

    @property
    def advice(self) -> str:
        """What a recipient can do about it. Empty for an unknown code."""
        return BY_CODE[self.code].advice if self.code in BY_CODE else ""

    @property
    def unit(self) -> str:
        """What `count` counts, as a singular noun."""
        return BY_CODE[self.code].unit if self.code in BY_CODE else "case"

    def as_json(self) -> dict[str, str | int]:
        """The code and count, as `--json` prints them."""
        return {"code": self.code, "count": self.count}


def count_of(code: str, count: int) -> LimitationCount:
    """A count of a known code, with this release's meaning for it."""
    return LimitationCount(code, count, BY_CODE[code].meaning)


def allowed_codes(strict: bool, allow: str | Iterable[str]) -> frozenset[str] | None:
    """Check `--strict` and `--allow`, and return the codes that they accept. Without `--strict` that is None: all."""
    codes = words_in(allow)
    for code in codes:
        require_one_of(code, BY_CODE, "a limitation's code")
    if codes and not strict:
        raise CasCode.USAGE("--allow has a meaning only with --strict.")
    return frozenset(codes) if strict else None


def not_allowed(limitations: Iterable[LimitationCount], allowed: frozenset[str] | None) -> str:
    """List the codes that `allowed` does not accept, each with its total. The text is empty if there are none."""
    totals = Counter[str]()
    for each in limitations:
        if allowed is not None and each.code not in allowed:
            totals[each.code] += each.count
    return ", ".join(f"{printable(code)} ({total:,})" for code, total in totals.items())
