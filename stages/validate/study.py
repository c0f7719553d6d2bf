"""The stage that validates a study: it checks each RAES study document among the added files against the runs.

The runs and tasks that such a document names are looked for in the study's runs and added files. A run record is read
once to find it and once to check it, and is not held in between. The memberships also give each run its role,
condition and factor levels. A value on which the memberships of one run disagree is left null.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

from evibag.bundle import paths
from evibag.bundle.evidence.documents import raes_documents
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
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import INCLUDED, RunRow
from evibag.bundle.profiles import limits
from evibag.cas.base import strict_json
from evibag.cas.base.json_parts import flaw_in, parts_of
from evibag.cas.base.strict_json import Json
from evibag.sources.matching import ABSENT, MEMBERS, Sighting, match
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.conformance import check_document
from evibag.stages.validate.links import Gaps
from evibag.stages.validate.raes_release import Model, NotRun
from evibag.stages.validate.report import Tally, put_outputs
from evibag.stages.validate.study_check import Member, study_faults
from evibag.stages.values import ports
from evibag.stages.values.rows import SealedFile, finding
from evibag.stages.values.sealed import Sealed, SealedDocument, parse_again
from evibag.stages.values.study import ABOUT, COLLECTED, MATCHED, PLACEMENTS, Collected, Placement
from evibag.stages.values.task import Task

Value = TypeVar("Value")


class _Added(NamedTuple):
    """A document in a file that was given to `--add`."""

    document: SealedDocument
    value: Json
    whole: Json
    """The value of its file."""


def _agreed(values: Iterable[Value | None]) -> Value | None:
    """The value that all the given values equal, ignoring None. None if they differ."""
    given = [value for value in values if value is not None]
    return given[0] if given and all(value == given[0] for value in given) else None


def _placement(label: str, study: Json, member: Json) -> Placement:
    """What one entry of a study's `membership` says about its run."""
    role, grouping, allocation = text_at(member, "role"), text_at(member, "grouping"), study.get("run_allocation")
    assignments = allocation.get("condition_assignments") if type(allocation) is dict else None
    # A grouping is free text. In a study that declares its conditions, it is a condition only if it names one.
    if type(assignments) is not dict:
        return Placement(label, role, grouping)
    if grouping not in assignments:
        return Placement(label, role)
    levels = {
        str(name): level for name, level in parts_at(assignments[grouping], "factor_levels") if type(level) is str
    }
    return Placement(label, role, grouping, dict(sorted(levels.items())) or None)


class _Placements:
    """Collects the memberships of each run: of an included one by its label, and of any other by its reference."""

    def __init__(self) -> None:
        self._included: dict[str, list[Placement]] = defaultdict(list)
        self._absent: dict[Reference, list[Placement]] = defaultdict(list)

    def place(self, label: str, study: Json, member: Json) -> None:
        """Note that `member`, an entry of the study's `membership`, names the run with this label."""
        self._included[label].append(_placement(label, study, member))

    def place_absent(self, reference: Reference, study: Json, member: Json) -> None:
        """Note a member that names no included run."""
        self._absent[reference].append(_placement("", study, member))

    def _absent_members(self) -> dict[Sighting, list[Placement]]:
        """One sighting for each absent run. A bare ID is no further run if a more exact reference has that ID."""
        by_id: dict[str, list[list[Placement]]] = defaultdict(list)
        for reference, placements in sorted(self._absent.items(), key=lambda item: _is_bare(item[0])):
            runs = by_id[reference.id]
            if not (runs and _is_bare(reference)):
                runs.append(placements)
            elif len(runs) == 1:
                runs[0] = runs[0] + placements
        return {
            Sighting(RunRow(f"{name}#{n}" if n > 1 else name, ABSENT, name, reason="study"), MEMBERS): placements
            for name, runs in by_id.items()
            for n, placements in enumerate(runs, 1)
        }

    def rows(self, collected: Iterable[RunRow]) -> Iterator[tuple[RunRow, Placement]]:
        """Match the absent members with the collected rows, and yield every row with its placement, by label."""
        members = self._absent_members()
        for row, sightings in match([*(Sighting(row, "collected") for row in collected), *members]):
            placements = [*self._included[row.label]] if row.state == INCLUDED else []
            placements += (placed for each in sightings for placed in members.get(each, ()))
            if not placements:
                yield row, Placement(row.label, row.role, row.condition)
                continue
            role, condition = _agreed(each.role for each in placements), _agreed(each.condition for each in placements)
            levels = _agreed(each.factor_levels for each in placements) if condition else None
            yield replace(row, role=role, condition=condition), Placement(row.label, role, condition, levels)


def _is_bare(reference: Reference) -> bool:
    return not (reference.version or reference.digest or reference.path)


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
        if reference and reference.kind in ("run", "task"):
            yield key, member, reference


class _Members:
    """An index of the runs and tasks whose IDs the study documents' references name."""

    def __init__(self, references: list[Reference]) -> None:
        self._algorithms: dict[tuple[str, str], set[str]] = defaultdict(set)
        for reference in references:
            self._algorithms[reference.kind, reference.id] |= algorithms_in([reference])
        self._with_paths = any(reference.path for reference in references)
        self._found: dict[tuple[str, str], Candidates[_Found]] = defaultdict(Candidates)
        self._tasks: set[tuple[str, int | None]] = set()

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
        self._found[key].add(Candidate(found, content, (text_at(value, version_field),), digests, names))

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
            self._found["run", run.row.run_id].add(Candidate(_Found(label), label, None, identities, (label,)))

    def choose(self, reference: Reference) -> tuple[str, _Found | None]:
        """The status of a reference, and the run or task that it names if it is resolved."""
        key = (reference.kind, reference.id)
        if key not in self._found:
            return UNRESOLVED, None
        choose = self._found[key].choose
        status, found = choose(reference)
        # A label starts at the folder that was given, and the study's path may start above it.
        path = reference.path or ""
        while status == MISMATCH and "/" in (path := path.partition("/")[2]):
            status, found = choose(reference._replace(path=path))
        return status, found


_Resolved = dict[str | int, tuple[str, _Found | None]]
"""The status and target of each membership, by its key."""


def _member(resolved: _Resolved, key: str, what: str) -> Member:
    """The target of a membership. Raises `NotRun`, naming it as `what`, if it is missing."""
    status, found = resolved[key]
    if found is None:
        raise NotRun.for_want_of(what, status)
    return Member(found, partial(found.model, what), found.controls)


def _follow(study: _Added, members: _Members, placements: _Placements, gaps: Gaps, tally: Tally) -> _Resolved:
    """Resolve a study document's memberships, tally them as references, and place each run."""
    resolved, locate, (file, position, *_) = {}, Locator(study.whole), study.document
    for key, member, reference in _memberships(study.value):
        status, found = resolved[key] = members.choose(reference)
        if found:
            tally.count("references", True)
        else:
            steps = (*(() if position is None else (position,)), "membership", key, "target_ref")
            gaps.referrers(status, reference, partial(locate, steps, ("membership",))).append(file.digest)
        if reference.kind == "run" and found:
            placements.place(found.label, study.value, member)
        elif reference.kind == "run" and status != AMBIGUOUS:
            placements.place_absent(reference, study.value, member)
    return resolved


def _check_studies(task: Task, added: list[_Added], placements: _Placements, tally: Tally) -> None:
    """Check the added documents alone, and each study against its members."""
    raes.preload()
    checked = [(each, check_document(each.document, each.value, tally)[1]) for each in added]
    studies = [(each, model) for each, model in checked if each.document.contract == paths.STUDY]
    # Parsers disagree on the value of flawed JSON, so a flawed study names nothing.
    sound = [each for each, _ in studies if not each.document.flaw]
    members, gaps = _Members([reference for each in sound for *_, reference in _memberships(each.value)]), Gaps()
    for document, value, _ in added:
        if document.contract == paths.TASK:
            members.add(_Found("", document=document, value=value), document, value)
    for run in task.rows(COLLECTED):
        if run.row.state == INCLUDED:
            members.add_run(task, run)
    for study, model in studies:
        resolved = {} if study.document.flaw else _follow(study, members, placements, gaps, tally)
        place = (study.document.file.digest, study.document.position)
        tally.attempt("study", place, model, partial(study_faults, model, partial(_member, resolved)))
    gaps.disclose(tally)


def _looks_like_a_study(data: bytes) -> bool:
    """True if the bytes start like JSON, in any encoding, and name the study contract. Prose may name it too."""
    text = data.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    return text.startswith((b"{", b"[")) and f'"{paths.STUDY}"'.encode() in text


def _added(task: Task, tally: Tally) -> Iterator[_Added]:
    """The RAES studies and tasks among the added files. A study that cannot be parsed is disclosed."""
    for about in {about.digest: about for about in task.rows(ABOUT)}.values():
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
            yield _Added(SealedDocument(file, position, contract, flaw=own_flaw), document, value)


def run(task: Task) -> None:
    """Write the validation report, and every expected run's row, with its role and condition."""
    tally = Tally()
    added = list(_added(task, tally))
    placements = _Placements()
    if any(each.document.contract == paths.STUDY for each in added):
        _check_studies(task, added, placements, tally)
    else:
        added = []  # A task matters only as a study's member. Without one, RAES is not even imported.
    rows = list(placements.rows(each.row for each in task.rows(COLLECTED)))
    task.put_rows(MATCHED, (row for row, _ in rows))
    task.put_rows(PLACEMENTS, (placed for _, placed in rows))
    put_outputs(task, tally, (each.document.contract for each in added), ("conformance", "study", "references"))
