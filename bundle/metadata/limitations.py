"""The limitations that a bundle can disclose, most serious first. A bundle holds the meaning of those that it uses."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from evibag.bundle.metadata.remedies import REMEDIES


class Limitation(Enum):
    CONTENT_MISSING = "content.missing", "An evidence record's content is not in the bundle."
    RUN_REFUSED = "run.refused", "A run of the study could not be exported, so its evidence is not here."
    RUN_UNSEALED = "run.unsealed", "A run of the study has no seal, so its evidence is not here."
    RUN_ABSENT = "run.absent", "A run that was expected in the study was not found."
    RUN_REPEATED = "run.repeated", "A run was given again under another label, and is here only once."
    WITHHELD_OMITTED = (
        "content.withheld-omitted",
        "Withheld content was checked and left out; only its digest and size are here.",
    )
    OMITTED = (
        "content.omitted",
        "A file was checked and left out of this edition; only its digest, size and class are here.",
    )
    SECRET_OMITTED = (
        "file.secret-omitted",
        "A private key or .env file that no record declares as evidence was left out.",
    )
    UNAUTHENTICATED = "source.unauthenticated", "Nobody vouched for the run's seal; only its integrity was checked."
    NONCONFORMING = (
        "document.nonconforming",
        "A document fails validation under the recorded RAES release, and is shipped unchanged.",
    )
    UNREADABLE = (
        "document.unreadable",
        "A sealed file looks like a document but cannot be read as one, so its pointers were not followed.",
    )
    OTHER_RUN = "document.other-run", "A document belongs to another run, and is shipped unchanged."
    CHECK_FAILED = "check.failed", "Documents do not agree with each other in one of the cross-document checks."
    NOT_VALIDATED = (
        "document.not-validated",
        "The recorded RAES release has neither a schema nor a validator for a document's contract.",
    )
    SEAL_LIMITATION = "seal.limitation", "The producer's seal lists a limitation, or says that it is incomplete."
    PASSED_OVER = (
        "seal.passed-over",
        "Files in the run's folder were passed over when it was sealed, such as keys, links or other tools' files.",
    )
    NO_RUN = "source.missing-run", "The bundle holds no readable RAES run record."
    NO_TASK = "source.missing-task", "The bundle holds no readable task."
    NO_AUTHORING_INPUT = "source.missing-authoring-input", "The bundle holds no readable authoring input."
    NO_CAPTURE_SPEC = "source.missing-capture-spec", "The bundle holds no readable capture spec."
    NO_PROVENANCE = "source.missing-provenance", "The bundle holds no readable provenance."
    ARTIFACT_MISSING = "artifact.missing", "A document points to an artifact that is not in the bundle."
    REFERENCE_MISMATCH = (
        "reference.mismatch",
        "A reference finds its target's ID, but not the version, digest or path that it names.",
    )
    REFERENCE_AMBIGUOUS = (
        "reference.ambiguous",
        "A reference fits several documents, so it is joined to none of them.",
    )
    REFERENCE_UNRESOLVED = (
        "reference.unresolved",
        "A document refers to a run, task, spec, record or measure that is not in the bundle.",
    )
    REFERENCE_EXTERNAL = (
        "reference.external",
        "A document refers to something else outside the bundle, such as a scenario, manifest or capability.",
    )
    LEFT_OUT = (
        "projection.left-out",
        "A document or row does not fit a projection's mapping and is not in that projection.",
    )
    NO_OCSF = "projection.no-ocsf", "OCSF was asked for, but no mcp-side/ocsf.jsonl ships in this bundle."

    def __init__(self, code: str, meaning: str) -> None:
        self.code = code
        self.meaning = meaning


BY_CODE = {limitation.code: limitation for limitation in Limitation}
OMISSIONS = (Limitation.WITHHELD_OMITTED.code, Limitation.OMITTED.code, Limitation.SECRET_OMITTED.code)
GRAVE = frozenset(
    limitation.code
    for limitation in (
        *(Limitation.CONTENT_MISSING, Limitation.UNAUTHENTICATED, Limitation.NONCONFORMING, Limitation.UNREADABLE),
        *(Limitation.OTHER_RUN, Limitation.CHECK_FAILED, Limitation.SEAL_LIMITATION, Limitation.NO_RUN),
    )
)
"""Those of a run that a study's summary names."""


@dataclass(frozen=True)
class LimitationCount:
    code: str
    count: int
    meaning: str

    @property
    def remedy(self) -> str | None:
        """None for a code that only a later release knows."""
        return REMEDIES.get(self.code)

    def as_json(self) -> dict[str, str | int]:
        return {"code": self.code, "count": self.count}


def count_of(code: str, count: int) -> LimitationCount:
    return LimitationCount(code, count, BY_CODE[code].meaning)
