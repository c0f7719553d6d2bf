"""The stage that validates a study: it checks each RAES study document among the added files against the runs."""

from __future__ import annotations

from collections.abc import Iterator

from evibag.bundle import paths
from evibag.bundle.evidence.documents import raes_documents
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.cas.base import strict_json
from evibag.cas.base.json_parts import flaw_in, parts_of
from evibag.stages.validate.placing import Added, Placements
from evibag.stages.validate.report import Tally, put_outputs
from evibag.stages.values import study
from evibag.stages.values.rows import SealedFile, finding
from evibag.stages.values.sealed import SealedDocument
from evibag.stages.values.task import Task

_CHECKS = ("conformance", "study", "references")


def _looks_like_a_study(data: bytes) -> bool:
    """True if the bytes start like JSON, in any encoding, and name the study contract. Prose may name it too."""
    text = data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    return text.startswith((b"{", b"[")) and f'"{paths.STUDY}"'.encode() in text


def _added(task: Task, tally: Tally) -> Iterator[Added]:
    """The RAES studies and tasks among the added files. A study that cannot be parsed is disclosed."""
    for about in {about.digest: about for about in task.rows(study.ABOUT)}.values():
        data = task.objects.read(about.digest) if about.size <= limits.DOCUMENT_BYTES else b""
        # Dropping the zero bytes finds the contract's name in UTF-16 and UTF-32 too.
        if b"experiment-" not in data.replace(b"\0", b""):
            continue
        try:
            value, flaw = strict_json.parse_flawed(data)
        except strict_json.JsonError:
            if _looks_like_a_study(data):
                tally.findings.append(finding(Limitation.UNREADABLE, about.digest, check="json", reason="not-json"))
            continue
        file = SealedFile(
            digest=about.digest, size=about.size, role="", media_type="", bound_by=(), flaw=flaw, names=(about.name,)
        )
        item_flaws = dict(enumerate(map(flaw_in, parts_of(data)))) if flaw and type(value) is list else {}
        for steps, contract, document in raes_documents(value, (paths.STUDY, paths.TASK)):
            position = int(steps[0]) if steps else None
            own_flaw = flaw if position is None else item_flaws.get(position)
            yield Added(SealedDocument(file, position, contract, flaw=own_flaw), document, value)


def run(task: Task) -> None:
    """Write the validation report, each run's role and condition, and the runs that a study names but lacks."""
    tally, used = Tally(), {}
    added = list(_added(task, tally))
    placements = Placements(each.row for each in task.rows(study.COLLECTED))
    if any(each.document.contract == paths.STUDY for each in added):
        # Imported here: most studies have no such document, and importing RAES takes longer than a small study.
        from evibag.stages.validate.study_members import check_studies

        used = check_studies(task, added, placements, tally)
    task.put_rows(study.PLACEMENTS, placements.rows())
    task.put_rows(study.NAMED_BUT_ABSENT, placements.absent())
    put_outputs(task, tally, used, _CHECKS)
