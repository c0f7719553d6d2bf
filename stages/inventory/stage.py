"""The `inventory` stage. The digest of its `bundle.json` is the root."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import ClassTotal, ClassTotals, withheld_choice
from evibag.bundle.metadata.envelope import NO_ACCOUNT, Account, Envelope, RunCount
from evibag.bundle.metadata.limitations import BY_CODE, count_of
from evibag.bundle.profiles import limits, profile
from evibag.bundle.profiles.profile import Profile
from evibag.bundle.profiles.registry import WRITTEN, WRITTEN_STUDY
from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json
from evibag.cas.objects import Blob
from evibag.stages.inventory.lines import Lines, lines_of, made_row, screened, sealed_lines
from evibag.stages.values import ports, study
from evibag.stages.values.rows import (
    Finding,
    Made,
    made,
)
from evibag.stages.values.settings import Recorded
from evibag.stages.values.task import Task, as_lines

_RANK = {code: rank for rank, code in enumerate(BY_CODE)}


def _add(task: Task, name: str, blocks: Iterable[bytes]) -> Blob:
    return task.objects.add(screened(name, block) for block in blocks)


def _checked(written: Profile, name: str, data: bytes) -> bytes:
    if not written.shape(name).fullmatch(data.decode("latin-1")):
        raise Code.METADATA_REFUSED(f"{name}.json would break its packaging schema.")
    return data


def _projections(task: Task) -> list[Json]:
    """Each projection's entry in the dictionary, by name."""
    return [json.loads(task.objects.read(digest)) for digest in task.digests(ports.DICTIONARY_ENTRY)]


def _packaging(task: Task, written: Profile, findings: list[Finding]) -> list[Made]:
    """The files that describe the bundle. The verifier holds each row of the two JSON Lines files to its schema."""
    contracts = msgspec.to_builtins(list(task.rows(ports.SCHEMAS)))
    dictionary = _checked(
        written, profile.DICTIONARY, canonical_json({"contracts": contracts, "projections": _projections(task)})
    )
    _checked(written, profile.VALIDATION, screened(paths.VALIDATION, task.read(ports.VALIDATION)))
    return [
        made(paths.README, "packaging", _add(task, paths.README, [written.readme]), "text/markdown"),
        made(paths.DICTIONARY, "packaging", _add(task, paths.DICTIONARY, [dictionary])),
        made(paths.LIMITATIONS, "packaging", _add(task, paths.LIMITATIONS, as_lines(findings)), "application/x-ndjson"),
        *(
            made(paths.schema_path("packaging", name), "schema", task.objects.add([written.schema(name)]))
            for name in written.schemas
        ),
    ]


def _lines(task: Task, written: Profile, findings: list[Finding]) -> list[Lines]:
    codes: dict[Digest, list[str]] = defaultdict(list)
    for found in findings:
        # A missing target concerns every document that refers to it; an omitted file concerns none.
        if not found.source:
            continue
        for digest in (found.source, *found.referrers):
            if found.code not in codes[digest]:
                codes[digest].append(found.code)
    lines = list(sealed_lines(task, codes))
    lines += (lines_of([made_row(file, codes)]) for file in task.rows(ports.MEMBERS))
    lines += (lines_of([made_row(file, codes)]) for file in _packaging(task, written, findings))
    return sorted(lines)


class _Subject(NamedTuple):
    """What the envelope says of the run, or of the study's runs."""

    profile: Profile
    classes: tuple[ClassTotal, ...]
    account: Account = NO_ACCOUNT
    run: Digest | None = None
    runs: RunCount | None = None


def _subject(task: Task) -> _Subject:
    if not task.has(study.ROSTER):
        summary = task.value(ports.SUMMARY)
        return _Subject(WRITTEN, summary.classes, task.value(ports.ACCOUNT), summary.run)
    totals, included = ClassTotals(), [bool(row.root) for row in task.rows(study.ROSTER)]
    for collected in task.rows(study.COLLECTED):
        totals.add_all(collected.classes)
    return _Subject(WRITTEN_STUDY, totals.totals(), runs=RunCount(len(included), sum(included)))


def run(task: Task) -> None:
    findings = sorted(task.rows(ports.FINDINGS), key=lambda found: _RANK[found.code])
    subject = _subject(task)
    written = subject.profile
    lines = _lines(task, written, findings)
    limits.require(members := sum(each.members for each in lines), limits.MEMBERS, "The number of members")
    inventory = _add(task, paths.INVENTORY, (each.inventory for each in lines))
    manifest = task.objects.add(each.manifest for each in lines)
    recorded = task.settings(Recorded)
    envelope = Envelope(
        profile=written,
        sealed_after_run=sum(each.sealed_after_run for each in lines),
        classes=subject.classes,
        withheld=withheld_choice(subject.classes),
        account=subject.account,
        run=subject.run,
        runs=subject.runs,
        rules=recorded.rules,
        projections=tuple(entry["mapping"] for entry in _projections(task)),
        libraries=recorded.libraries,
        limitations=tuple(count_of(*pair) for pair in Counter(found.code for found in findings).items()),
        members=members,
        inventory=inventory.digest,
        inventory_size=inventory.size,
        manifest=manifest.digest,
    ).encode()
    task.give(ports.ENVELOPE, _add(task, paths.ENVELOPE, [_checked(written, profile.ENVELOPE, envelope)]).digest)
    task.give(ports.INVENTORY, inventory.digest)
    task.give(ports.MANIFEST, manifest.digest)
