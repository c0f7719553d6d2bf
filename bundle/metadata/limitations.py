"""The limitations that a bundle can disclose, most serious first, each in plain words."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class Limitation(Enum):
    CONTENT_MISSING = (
        "content.missing",
        "An evidence record's content is not in the bundle.",
        "If the file still exists, put it back in the run and export again.",
    )
    WITHHELD_OMITTED = (
        "content.withheld-omitted",
        "Withheld content was checked and left out; only its digest and size are here.",
        "Export from the run with --withheld include to ship it.",
    )
    SECRET_OMITTED = (
        "file.secret-omitted",
        "A private key or .env file that no record declares as evidence was left out.",
        "Keep such files out of the seal.",
    )
    UNAUTHENTICATED = (
        "source.unauthenticated",
        "Nobody vouched for the run's seal; only its integrity was checked.",
        "Export with --trust or --pin.",
    )
    NONCONFORMING = (
        "document.nonconforming",
        "A document fails validation under the recorded RAES release, and is shipped unchanged.",
        "RAES changes between releases. To validate with the one that wrote the run, "
        "`pip install raes==VERSION` and export again.",
    )
    UNREADABLE = (
        "document.unreadable",
        "A sealed file looks like a document but cannot be read as one, so its pointers were not followed.",
        "Seal the files that it points to with `evibag seal --add`.",
    )
    OTHER_RUN = (
        "document.other-run",
        "A document belongs to another run, and is shipped unchanged.",
        "Check what the producer sealed.",
    )
    CHECK_FAILED = (
        "check.failed",
        "Documents do not agree with each other in one of the cross-document checks.",
        "data/validation.json names the check.",
    )
    NOT_VALIDATED = (
        "document.not-validated",
        "The recorded RAES release has neither a schema nor a validator for a document's contract.",
        "Install a RAES release that has the contract, and export again.",
    )
    SEAL_LIMITATION = (
        "seal.limitation",
        "The producer's seal lists a limitation, or says that it is incomplete.",
        "Read it in data/seal/seal.json.",
    )
    NO_RUN = "source.missing-run", "No RAES run record was sealed.", "Have the producer write and seal one."
    NO_TASK = "source.missing-task", "No task was sealed.", "If the run holds it, use `evibag seal --add`."
    NO_AUTHORING_INPUT = (
        "source.missing-authoring-input",
        "No authoring input was sealed.",
        "If the run holds it, use `evibag seal --add`.",
    )
    NO_CAPTURE_SPEC = (
        "source.missing-capture-spec",
        "No capture spec was sealed.",
        "If the run holds it, use `evibag seal --add`.",
    )
    NO_PROVENANCE = (
        "source.missing-provenance",
        "No provenance was sealed.",
        "If the run holds it, use `evibag seal --add`.",
    )
    ARTIFACT_MISSING = (
        "artifact.missing",
        "A document points to an artifact that is not in the bundle.",
        "If the run holds it under another name, use `evibag seal --add`.",
    )
    REFERENCE_MISMATCH = (
        "reference.mismatch",
        "A reference finds its target's ID, but not the version, digest or capture requirement that it names.",
        "Check what the producer sealed.",
    )
    REFERENCE_UNRESOLVED = (
        "reference.unresolved",
        "A document refers to a run, task, spec, record or measure that is not in the bundle.",
        "If the run holds it, use `evibag seal --add`.",
    )
    REFERENCE_EXTERNAL = (
        "reference.external",
        "A document refers to something else outside the bundle, such as a scenario, manifest or capability.",
        "Most runs do. Keep those things beside the bundle if readers need them.",
    )
    LEFT_OUT = (
        "projection.left-out",
        "A document or row does not fit a projection's mapping and is not in that projection.",
        "Read it from its original, which is in the bundle.",
    )
    NO_OCSF = (
        "projection.no-ocsf",
        "OCSF was asked for, but mcp-side/ocsf.jsonl is not in the closure.",
        "If the run holds it: `evibag seal RUN --key KEY --add mcp-side/ocsf.jsonl`, then export with --trust.",
    )

    def __init__(self, code: str, meaning: str, remedy: str) -> None:
        self.code = code
        self.meaning = meaning
        self.remedy = remedy


BY_CODE = {limitation.code: limitation for limitation in Limitation}
OMISSIONS = (Limitation.WITHHELD_OMITTED.code, Limitation.SECRET_OMITTED.code)


@dataclass(frozen=True)
class LimitationCount:
    code: str
    count: int

    @property
    def meaning(self) -> str:
        return BY_CODE[self.code].meaning

    @property
    def remedy(self) -> str:
        return BY_CODE[self.code].remedy
