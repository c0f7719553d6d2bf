"""Finding the runs and tasks that a RAES study document names, and checking the document against them.

They are looked for in the study's runs and added files. A run record is read once to find it and once to check it,
and is not held in between.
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
from evibag.stages.validate.raes_release import Model
from evibag.stages.validate.report import NotRun, Published, Tally
from evibag.stages.validate.study_check import RUN_ROLES, TASK_ROLES, MemberRun, study_faults
from evibag.stages.values import ports
from evibag.stages.values.sealed import Sealed, SealedDocument, parse_again
from evibag.stages.values.study import COLLECTED, Collected
from evibag.stages.values.task import Task

_KINDS = {"run": "A run of the study", "task": "A task of the study"}
# The ports of a run that are needed to read one of its documents again.
_READ_AGAIN = {port.name for port in (ports.FILES, ports.DOCUMENTS, *ports.PACKS)}


@dataclass(eq=False, slots=True)
class _Found:
    """A run or a task that a study may name. A run may lack a `document`; an added task has a `value`, no `source`."""

    label: str
    source: Task | None = None
    document: SealedDocument | None = None
    controls: Sequence[str] = ()
    value: Json = None

    def model(self, what: str) -> Model:
        """Build RAES's model of it. Raises `NotRun`, naming it as `what`, if it is absent or does not conform."""
        value, document = self.value, self.document
        if document and self.source:
            with Sealed(self.source) as sealed:
                whole = parse_again(sealed.read(document.file), document.file.flaw)
            value = whole if document.position is None else whole[document.position]
        model = check_document(document, value, Tally())[1] if document else None
        if model is None:
            raise NotRun.for_want_of(what)
        return model


def _memberships(study: Json) -> Iterator[tuple[str | int, Json, Reference]]:
    """The key, entry and reference of each membership that names a run or a task."""
    for key, member in parts_at(study, "membership"):
        reference = reference_in(member.get("target_ref")) if type(member) is dict else None
        if reference and reference.kind in _KINDS:
            yield key, member, reference


class _Members:
    """An index of the runs and tasks whose IDs the study documents' references name."""

    def __init__(self, references: list[Reference]) -> None:
        self._algorithms: dict[tuple[str, str], set[str]] = defaultdict(set)
        for reference in references:
            self._algorithms[reference.kind, reference.id] |= algorithms_in([reference])
        self._with_paths = any(reference.path for reference in references)
        self._found: dict[tuple[str, str], list[Candidate[_Found]]] = defaultdict(list)
        self._tasks: set[tuple[str, int | None]] = set()
        self._indexed: dict[tuple[str, str], Candidates[_Found]] = {}

    def add(self, found: _Found, document: SealedDocument, value: Json, *identities: str) -> None:
        """Index a run or task if it is named. `identities` are further digests that name a run: its seal and root."""
        (kind, id_field, version_field), file = IDENTITIES[document.contract], document.file
        key = (kind, text_at(value, id_field) or "")
        if key not in self._algorithms:
            return
        digests, names = [], []
        if algorithms := self._algorithms[key]:
            digests = [file.digest, *file.checksums, *identities]
            digests += canonical_digests((value, raes.dumped(document.contract, value)), algorithms)
        if self._with_paths:
            names = [found.label, *file.names, *(f"{found.label}/{name}" for name in file.names)]
        # Two runs with the same record are still two runs.
        content = (found.label, file.digest, document.position) if kind == "run" else content_of(value)
        self._found[key].append(Candidate(found, content, (text_at(value, version_field),), digests, names))

    def add_run(self, study: Task, run: Collected) -> None:
        """Index an included run and the tasks in it. A run without a RAES record is known by its roster row."""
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
        """The status of a reference, and the run or task that it names if it is resolved."""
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
            status, found = choose(reference._replace(path=path))
        return status, found


_Resolved = dict[str | int, tuple[str, _Found | None]]
"""The status and target of each membership, by its key."""


def _check(study: Model, resolved: _Resolved) -> list[str]:
    """The reasons why a study document fails RAES's check. Raises `NotRun` if a member is missing."""
    if study is None:
        raise NotRun("The document does not conform.")
    tasks, models, runs = {}, {}, dict[_Found, MemberRun]()
    for key, member in study.membership.items():
        if member.role in (*TASK_ROLES, *RUN_ROLES):
            (status, found), what = resolved[key], _KINDS[member.target_ref.ref_kind]
            if found is None:
                raise NotRun.for_want_of(what, status)
            if member.role in TASK_ROLES:
                if found not in models:
                    models[found] = found.model(what)
                tasks[key] = models[found]
            else:
                run = runs.setdefault(found, MemberRun([], found.controls, partial(found.model, what)))
                run.memberships.append(key)
    return study_faults(study, tasks, list(runs.values()))


def _follow(study: Added, members: _Members, placements: Placements, gaps: Gaps, tally: Tally) -> _Resolved:
    """Resolve a study document's memberships, tally them as references, and place each run."""
    resolved, locate, (file, position, *_) = {}, Locator(study.whole), study.document
    for key, member, reference in _memberships(study.value):
        status, found = resolved[key] = members.choose(reference)
        tally.count("references", found is not None)
        if found is None:
            steps = (*(() if position is None else (position,)), "membership", key, "target_ref")
            gap = gaps.of(status, reference, file.digest, partial(locate, steps, ("membership",)))
            gap.referrers.append(file.digest)
        if reference.kind == "run" and found:
            placements.place(found.label, study.value, member)
        elif reference.kind == "run" and status != AMBIGUOUS:
            placements.place_absent(reference, study.value, member)
    return resolved


def check_studies(
    task: Task, added: list[Added], placements: Placements, tally: Tally
) -> dict[str, tuple[Published, ...]]:
    """Check the added documents alone, and each study against its members. Returns the contracts that were used."""
    models = [check_document(each.document, each.value, tally)[1] for each in added]
    studies = [
        (each, model) for each, model in zip(added, models, strict=True) if each.document.contract == paths.STUDY
    ]
    # Parsers disagree on the value of flawed JSON, so a flawed study names nothing.
    sound = [each for each, _ in studies if not each.document.flaw]
    members, gaps = _Members([reference for each in sound for *_, reference in _memberships(each.value)]), Gaps()
    for document, value, _ in added:
        if document.contract == paths.TASK:
            members.add(_Found("", document=document, value=value), document, value)
    for run in task.rows(COLLECTED):
        if run.row.state == "included":
            members.add_run(task, run)
    for study, model in studies:
        resolved = {} if study.document.flaw else _follow(study, members, placements, gaps, tally)
        try:
            tally.record("study", (study.document.file.digest, study.document.position), _check(model, resolved))
        except NotRun as reason:
            tally.not_run("study", str(reason))
    tally.findings += (gap.finding() for gap in gaps.values())
    return {each.document.contract: raes.published(each.document.contract) for each in added}
