"""Finding the runs and tasks that a RAES study names, among a study's runs and added files, and checking it with them.

A run's record is read once to find it and once to check it. Between the two, only its place is held.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from evibag.bundle import paths
from evibag.bundle.evidence.locating import Locator
from evibag.bundle.evidence.references import IDENTITIES, Reference, parts_at, reference_in, text_at
from evibag.bundle.evidence.targets import (
    AMBIGUOUS,
    MISMATCH,
    UNRESOLVED,
    Candidate,
    Candidates,
    algorithms_in,
    canonical_digests,
    content_of,
)
from evibag.cas.base.strict_json import Json
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.conformance import check_document
from evibag.stages.validate.links import Gaps
from evibag.stages.validate.placing import Added, Placements
from evibag.stages.validate.raes_release import Model, Published
from evibag.stages.validate.report import NotRun, Tally
from evibag.stages.validate.study_check import RUN_ROLES, TASK_ROLES, MemberRun, study_faults
from evibag.stages.values import ports
from evibag.stages.values.sealed import Sealed, SealedDocument, parse_again
from evibag.stages.values.study import COLLECTED, Collected
from evibag.stages.values.task import Task

_KINDS = {"run": "A run of the study", "task": "A task of the study"}
_READ_AGAIN = {port.name for port in (ports.FILES, ports.DOCUMENTS, *ports.PACKS)}


@dataclass(eq=False, slots=True)
class _Found:
    """A run or a task. A run may have no RAES record, and a task that was added is in no run."""

    label: str
    source: Task | None = None
    document: SealedDocument | None = None
    controls: Sequence[str] = ()
    value: Json = None

    def model(self, what: str) -> Model:
        value, document = self.value, self.document
        if document and self.source:
            with Sealed(self.source) as sealed:
                whole = parse_again(sealed.read(document.file), document.file.flaw)
            value = whole if document.position is None else whole[document.position]
        model = check_document(document, value, Tally()).model if document else None
        if model is None:
            raise NotRun.for_want_of(what)
        return model


def _memberships(study: Json) -> Iterator[tuple[str | int, Json, Reference]]:
    for key, member in parts_at(study, "membership"):
        reference = reference_in(member.get("target_ref")) if type(member) is dict else None
        if reference and reference.kind in _KINDS:
            yield key, member, reference


class _Members:
    """The runs and tasks whose IDs the references name."""

    def __init__(self, references: list[Reference]) -> None:
        self._asked: dict[tuple[str, str], set[str]] = defaultdict(set)
        for reference in references:
            self._asked[reference.kind, reference.id] |= algorithms_in([reference])
        self._with_paths = any(reference.path for reference in references)
        self._found: dict[tuple[str, str], list[Candidate[_Found]]] = defaultdict(list)
        self._tasks: set[tuple[str, int | None]] = set()
        self._indexed: dict[tuple[str, str], Candidates[_Found]] = {}

    def add(self, found: _Found, document: SealedDocument, value: Json, *identities: str) -> None:
        (kind, id_field, version_field), file = IDENTITIES[document.contract], document.file
        key = (kind, text_at(value, id_field) or "")
        if key not in self._asked:
            return
        digests, names = [], []
        if algorithms := self._asked[key]:
            digests = [file.digest, *file.checksums, *identities]
            digests += canonical_digests((value, raes.dumped(document.contract, value)), algorithms)
        if self._with_paths:
            names = [found.label, *file.names, *(f"{found.label}/{name}" for name in file.names)]
        # Two runs with the same record are still two runs.
        content = (found.label, file.digest, document.position) if kind == "run" else content_of(value)
        self._found[key].append(Candidate(found, content, (text_at(value, version_field),), digests, names))

    def add_run(self, study: Task, run: Collected) -> None:
        label, identities = run.row.label, [each for each in (run.row.seal, run.row.root) if each]
        kept = {name: digest for name, digest in run.ports.items() if name.rpartition("/")[2] in _READ_AGAIN}
        source, recorded = Task(study.objects, kept), False
        with Sealed(run.task(study)) as sealed:
            for document in sealed.documents(paths.RUN):
                if sealed.summary.run in (None, document.file.digest):
                    value = document.parse()
                    controls = [text_at(each, "control_id") or "" for _, each in parts_at(value, "stochastic_controls")]
                    self.add(_Found(label, source, document._replace(text=b""), controls), document, value, *identities)
                    recorded = True
            for document in sealed.documents(paths.TASK):
                if self._with_paths or (document.file.digest, document.position) not in self._tasks:
                    self._tasks.add((document.file.digest, document.position))
                    self.add(_Found(label, source, document._replace(text=b"")), document, document.parse())
        if not recorded and run.row.run_id:
            self._found["run", run.row.run_id].append(Candidate(_Found(label), label, None, identities, (label,)))

    def choose(self, reference: Reference) -> tuple[str, _Found | None]:
        key = (reference.kind, reference.id)
        if key not in self._found:
            return UNRESOLVED, None
        if key not in self._indexed:
            self._indexed[key] = Candidates(self._found[key])
        choose = self._indexed[key].choose
        status, found = choose(reference)
        # A label starts at the folder that was given, and the study's path may start above it.
        path = reference.path or ""
        while status == MISMATCH and "/" in (path := path.partition("/")[2]):
            status, found = choose(Reference(*key, reference.version, reference.digest, path))
        return status, found


def _check(study: Model, fates: dict[str | int, tuple[str, _Found | None]]) -> list[str]:
    if study is None:
        raise NotRun("The document does not conform.")
    tasks, models, runs = {}, {}, dict[_Found, MemberRun]()
    for key, member in study.membership.items():
        if member.role in (*TASK_ROLES, *RUN_ROLES):
            (status, found), what = fates[key], _KINDS[member.target_ref.ref_kind]
            if found is None:
                raise NotRun.for_want_of(what, status)
            if member.role in TASK_ROLES:
                if found not in models:
                    models[found] = found.model(what)
                tasks[key] = models[found]
            else:
                runs.setdefault(found, MemberRun([], found.controls, partial(found.model, what))).memberships.append(
                    key
                )
    return study_faults(study, tasks, list(runs.values()))


def _follow(
    study: Added, members: _Members, placements: Placements, gaps: Gaps, tally: Tally
) -> dict[str | int, tuple[str, _Found | None]]:
    fates, locate, (file, position, *_) = {}, Locator(study.whole), study.document
    for key, member, reference in _memberships(study.value):
        status, found = fates[key] = members.choose(reference)
        tally.count("references", found is not None)
        if found is None:
            steps = (*(() if position is None else (position,)), "membership", key, "target_ref")
            gaps.of(status, reference, file.digest, partial(locate, steps, ("membership",))).met_in(file.digest)
        if reference.kind == "run" and found:
            placements.place(found.label, study.value, member)
        elif reference.kind == "run" and status != AMBIGUOUS:
            placements.place_absent(reference, study.value, member)
    return fates


def check_studies(
    task: Task, added: list[Added], placements: Placements, tally: Tally
) -> dict[str, tuple[Published, ...]]:
    """Returns the contracts that were used."""
    models = [check_document(each.document, each.value, tally).model for each in added]
    studies = [
        (each, model) for each, model in zip(added, models, strict=True) if each.document.contract == paths.STUDY
    ]
    # A flawed document has no one value, so it names nothing.
    sound = [each for each, _ in studies if not each.document.flaw]
    members, gaps = _Members([reference for each in sound for *_, reference in _memberships(each.value)]), Gaps()
    for document, value, _ in added:
        if document.contract == paths.TASK:
            members.add(_Found("", document=document, value=value), document, value)
    for run in task.rows(COLLECTED):
        if run.row.state == "included":
            members.add_run(task, run)
    for study, model in studies:
        fates = {} if study.document.flaw else _follow(study, members, placements, gaps, tally)
        try:
            reasons = _check(model, fates)
        except NotRun as reason:
            tally.not_run("study", str(reason))
            continue
        if reasons:
            tally.fail("study", study.document.file.digest, study.document.at, *reasons)
        else:
            tally.count("study", True)
    tally.findings += gaps.findings()
    return {each.document.contract: raes.published(each.document.contract) for each in added}
