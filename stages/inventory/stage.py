"""The `inventory` stage. The digest of its `bundle.json` is the root."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import ClassTotal, ClassTotals, withheld_choice
from evibag.bundle.metadata.envelope import NO_ACCOUNT, Envelope
from evibag.bundle.metadata.history import run_count
from evibag.bundle.metadata.limitations import BY_CODE, count_of
from evibag.bundle.profiles import limits, profile
from evibag.bundle.profiles.profile import Profile
from evibag.bundle.profiles.registry import WRITTEN, WRITTEN_STUDY
from evibag.cas.base.canonical import canonical_json
from evibag.cas.base.digest import Blob, Digest
from evibag.cas.base.strict_json import Json
from evibag.stages.inventory.lines import LimitationCodes, SealedLines, made_stretch, screened
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Finding, Made, made
from evibag.stages.values.settings import Recorded
from evibag.stages.values.task import Task, as_lines

_RANK = {code: rank for rank, code in enumerate(BY_CODE)}


def _add(task: Task, name: str, blocks: Iterable[bytes]) -> Blob:
    return task.objects.add(screened(name, block) for block in blocks)


def _checked(written: Profile, name: str, data: bytes) -> bytes:
    """Return `data`, if it fits the profile's packaging schema of that name."""
    if not written.shape(name).fullmatch(data.decode("latin-1")):
        raise Code.METADATA_REFUSED(f"{name}.json would break its packaging schema.")
    return data


def _projections(task: Task) -> list[Json]:
    """Each projection's entry in the dictionary, by name."""
    return [json.loads(task.objects.read(digest)) for digest in task.digests(ports.DICTIONARY_ENTRY)]


def _packaging(task: Task, written: Profile, findings: list[Finding]) -> list[Made]:
    """Store the files that describe the bundle. The verifier checks the rows of the JSON Lines files."""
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


def _limitation_codes(findings: list[Finding]) -> LimitationCodes:
    """A missing target concerns every document that refers to it. An omitted file concerns none."""
    codes: dict[Digest, set[str]] = defaultdict(set)
    for found in findings:
        for digest in (found.source, *found.referrers) if found.source else ():
            codes[digest].add(found.code)
    return {digest: tuple(sorted(codes[digest])) for digest in sorted(codes)}


def _classes_of_study(task: Task) -> tuple[ClassTotal, ...]:
    totals = ClassTotals()
    for collected in task.rows(study.COLLECTED):
        totals.add_all(collected.classes)
    return totals.totals()


def run(task: Task) -> None:
    """List the members that the earlier stages gave, add the packaging files, and write the envelope."""
    findings = sorted(task.rows(ports.FINDINGS), key=lambda found: _RANK[found.code])
    summary = None if task.has(study.ROSTER) else task.value(ports.SUMMARY)  # A study has none.
    written, classes = (WRITTEN, summary.classes) if summary else (WRITTEN_STUDY, _classes_of_study(task))
    version = study.Version() if summary else task.value(study.VERSION)
    codes = _limitation_codes(findings)
    sealed = SealedLines(task, codes)
    added = (made_stretch(file, codes) for file in (*task.rows(ports.MEMBERS), *_packaging(task, written, findings)))
    lines = sorted([*sealed.stretches, *added], key=lambda stretch: stretch.first_path)
    limits.require(members := sum(each.members for each in lines), limits.MEMBERS, "The number of members")
    inventory = task.objects.add(each.inventory for each in lines)
    manifest = task.objects.add(each.manifest for each in lines)
    sealed.remember(lines, inventory.digest, manifest.digest)
    task.put_rows(ports.PLACES, (place for each in lines for place in each.places))
    recorded = task.settings(Recorded)
    envelope = Envelope(
        profile=written,
        sealed_after_run=sum(each.sealed_after_run for each in lines),
        classes=classes,
        withheld=withheld_choice(classes),
        account=task.value(ports.ACCOUNT) if summary else NO_ACCOUNT,
        run=summary.run if summary else None,
        runs=None if summary else run_count(list(task.rows(study.ROSTER))),
        previous=version.previous,
        files_at=version.files_at,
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
