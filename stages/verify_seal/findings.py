"""The limitations that follow from the seal and the closure alone, before any validation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import groupby

from evibag.bundle import paths
from evibag.bundle.evidence import documents
from evibag.bundle.evidence.locating import Locator, steps_to
from evibag.bundle.metadata.envelope import Account
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.seals.marker import Marker
from evibag.cas.base.json_parts import pieces_of
from evibag.stages.values.rows import Absent, Finding, SealedFile, finding, in_places
from evibag.stages.values.sealed import parse_again
from evibag.stages.verify_seal.closure.facts import Claim, Facts
from evibag.stages.verify_seal.closure.gathering import Closure
from evibag.stages.verify_seal.closure.intake import Intake

_EXPECTED = {
    Limitation.NO_RUN: {paths.RUN},
    Limitation.NO_TASK: {paths.TASK},
    Limitation.NO_AUTHORING_INPUT: {paths.AUTHORING_INPUT},
    Limitation.NO_CAPTURE_SPEC: {paths.CAPTURE_SPEC},
    Limitation.NO_PROVENANCE: {"aptl.run-provenance/v1", "participant-implementation-provenance/v1"},
}


def of_seal(account: Account, marker: Marker | None, passed_over: Mapping[str, int]) -> Iterator[Finding]:
    """Disclose an unauthenticated seal, the marker's own limitations, and the files that sealing passed over."""
    if not account.authenticated_by:
        yield finding(Limitation.UNAUTHENTICATED)
    if marker:
        yield from (finding(Limitation.SEAL_LIMITATION, account.marker, at) for at in marker.limitations)
    for reason, files in passed_over.items():
        yield in_places(finding(Limitation.PASSED_OVER, account.attestation, reason=reason), files)


def of_file(file: SealedFile) -> Finding:
    """Disclose a file that is omitted, or that looks like a document and cannot be read as one."""
    if not file.omitted:
        return finding(Limitation.UNREADABLE, file.digest, reason=file.unread)
    return Finding(
        code=file.omitted,
        digest=file.digest,
        size=file.size,
        bound_by=file.bound_by,
        checksums=file.checksums,
        referrers=file.referrers,
        file_class=file.file_class,
        ground=file.ground,
    )


def of_contracts(present: set[str]) -> Iterator[Finding]:
    """Disclose each kind of document that a run is expected to have and lacks."""
    return (finding(limitation) for limitation, contracts in _EXPECTED.items() if present.isdisjoint(contracts))


def of_other_runs(closure: Closure, run_ids: set[str]) -> Iterator[Finding]:
    """Disclose each document that says it belongs to another run."""
    for file, use in closure.uses.items():
        if run_ids and use.facts:
            for position, run_id in use.facts.runs:
                if run_id not in run_ids:
                    yield finding(Limitation.OTHER_RUN, file.digest, None if position is None else f"/{position}")


def _places(data: bytes, facts: Facts, unresolved: set[int]) -> Iterator[tuple[Claim, str]]:
    """Yield the JSON Pointer of each claim whose `id` is in `unresolved`. A second parse has the same order."""
    remaining, before = iter(facts.claims), 0
    for piece in pieces_of(data):
        value = parse_again(piece, facts.flaw)
        for at, _, document in documents.raes_documents(value):
            held = zip(documents.holders_in(document), remaining, strict=False)
            if gaps := [(holder, claim) for holder, claim in held if id(claim) in unresolved]:
                locate, item = Locator(document), f"/{before + int(at[0])}" if at else ""
                for (_, claim), steps in zip(gaps, steps_to(document, (holder for holder, _ in gaps)), strict=True):
                    yield claim, item + locate(steps)
        before += len(value)


def of_dangling_pointers(closure: Closure, intake: Intake) -> Iterator[Finding]:
    """Disclose each pointer that leads to nothing, with its place in its document."""
    for file, dangling in groupby(closure.dangling, key=lambda pair: pair[0]):
        assert file.facts
        for claim, at in _places(intake.whole(file), file.facts, {id(claim) for _, claim in dangling}):
            limitation = Limitation.CONTENT_MISSING if claim.content else Limitation.ARTIFACT_MISSING
            yield finding(
                limitation, file.digest, at, reason="not-in-closure" if claim.checksum else "no-usable-checksum"
            )


def absent_content(closure: Closure) -> list[Absent]:
    """Return a row for each checksum that documents point to and the closure lacks."""
    absent: dict[str, Absent] = {}
    for file, claim in sorted(closure.dangling, key=lambda pair: pair[0].digest):
        if claim.checksum:
            size = claim.size if claim.size is not None and 0 <= claim.size < 2**63 else None
            row = absent.setdefault(claim.checksum, Absent(claim.checksum, paths.ARTIFACT, size, []))
            row.role = paths.CONTENT if claim.content else row.role
            if row.referrers[-1:] != [file.digest]:
                row.referrers.append(file.digest)
    return [absent[checksum] for checksum in sorted(absent)]
