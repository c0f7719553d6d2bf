"""The limitations that follow from the closure alone."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from cas import strict_json
from stages.bundle import paths
from stages.bundle.documents import Locator
from stages.bundle.envelope import Account
from stages.bundle.limitations import Limitation
from stages.bundle.marker import Marker
from stages.sealed import Absent, SealedFile
from stages.values import Finding, finding
from stages.verify_seal.closure import Closure
from stages.verify_seal.intake import Intake

_EXPECTED = {
    Limitation.NO_RUN: {paths.RUN},
    Limitation.NO_TASK: {paths.TASK},
    Limitation.NO_AUTHORING_INPUT: {paths.AUTHORING_INPUT},
    Limitation.NO_CAPTURE_SPEC: {paths.CAPTURE_SPEC},
    Limitation.NO_PROVENANCE: {"aptl.run-provenance/v1", "participant-implementation-provenance/v1"},
}


def of_seal(account: Account, marker: Marker | None) -> Iterator[Finding]:
    if not account.authenticated_by:
        yield finding(Limitation.UNAUTHENTICATED)
    for at in marker.limitations if marker else ():
        yield finding(Limitation.SEAL_LIMITATION, account.marker, at)


def of_files(files: list[SealedFile]) -> Iterator[Finding]:
    present: set[str] = set()
    for file in files:
        present.update(file.contracts)
        if file.omitted:
            yield Finding(
                code=file.omitted,
                digest=file.digest,
                size=file.size,
                bound_by=file.bound_by,
                checksums=file.checksums,
                referrers=file.referrers,
            )
        elif file.flaw and not file.contracts:
            yield finding(Limitation.UNREADABLE, file.digest, reason=file.flaw)
    yield from (finding(limitation) for limitation, contracts in _EXPECTED.items() if present.isdisjoint(contracts))


def of_other_runs(closure: Closure, run_ids: set[str]) -> Iterator[Finding]:
    for file, use in closure.uses.items() if run_ids else ():
        for position, run_id in file.facts.runs if file.facts and not use.opaque else ():
            if run_id not in run_ids:
                yield finding(Limitation.OTHER_RUN, file.digest, None if position is None else f"/{position}")


def of_dangling_pointers(closure: Closure, intake: Intake) -> Iterator[Finding]:
    for file, dangling in groupby(closure.dangling, key=lambda pair: pair[0]):
        locate = Locator(strict_json.parse_lenient(b"".join(intake.contents(file))))
        for _, (pointer, content) in dangling:
            limitation = Limitation.CONTENT_MISSING if content else Limitation.ARTIFACT_MISSING
            reason = "not-in-closure" if pointer.checksum else "no-usable-checksum"
            yield finding(limitation, file.digest, locate(pointer.steps), reason=reason)


def absent_content(closure: Closure) -> list[Absent]:
    absent: dict[str, Absent] = {}
    for file, (pointer, content) in sorted(closure.dangling, key=lambda pair: pair[0].digest):
        if pointer.checksum:
            size = pointer.size if pointer.size is not None and 0 <= pointer.size < 2**63 else None
            row = absent.setdefault(pointer.checksum, Absent(pointer.checksum, paths.ARTIFACT, size, []))
            row.role = paths.CONTENT if content else row.role
            row.referrers += [file.digest] * (row.referrers[-1:] != [file.digest])
    return [absent[checksum] for checksum in sorted(absent)]
