"""The stage that validates a study: the RAES study documents among its added files, against all its runs."""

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
    """JSON in any encoding that names the contract. A protocol may name it too, in prose."""
    text = data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    return text.startswith((b"{", b"[")) and f'"{paths.STUDY}"'.encode() in text


def _added(task: Task, tally: Tally) -> Iterator[Added]:
    """The studies and tasks among the added files, known by their content."""
    for about in {about.digest: about for about in task.rows(study.ABOUT)}.values():
        if about.size > limits.DOCUMENT_BYTES or b"experiment-" not in (
            data := task.objects.read(about.digest)
        ).replace(b"\0", b""):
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
    tally, used = Tally(), {}
    added = list(_added(task, tally))
    placements = Placements(each.row for each in task.rows(study.COLLECTED))
    if any(each.document.contract == paths.STUDY for each in added):
        # Importing RAES takes longer than all the rest of a small study that has no such document.
        from evibag.stages.validate.study_members import check_studies

        used = check_studies(task, added, placements, tally)
    task.put_rows(study.PLACEMENTS, placements.rows())
    task.put_rows(study.NAMED_BUT_ABSENT, placements.absent())
    put_outputs(task, tally, used, _CHECKS)
