"""The data that `inspect` and `ls` print: a bundle's totals, checks and limitations, and its files by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.evidence.documents import only_id, run_ids, run_records, the_run
from evibag.bundle.metadata.classes import WITHHELD
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import INCLUDED, LimitationRow, RunRow
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.explanations import Explainer, Explanation
from evibag.bundle.reader.names import Identity
from evibag.bundle.verifier.one_pass import Verified

_EXAMPLES = 5


@dataclass(frozen=True)
class Holding:
    """The number and total size of the members that have one role."""

    role: str
    files: int
    size: int


@dataclass(frozen=True)
class Check:
    """One entry of `data/validation.json`."""

    check: str
    description: str
    status: str
    contract: str | None = None
    passed: int = 0
    failed: int = 0
    not_run: int = 0
    reason: str | None = None


@dataclass(frozen=True)
class Inspection:
    """What `evibag.inspect` returns: the verification, totals by role, validation checks and explained limitations.

    `html` is the path of the page, if one was written.
    """

    verified: Verified
    compressed: bool
    holdings: tuple[Holding, ...]
    checks: tuple[Check, ...]
    explanations: Mapping[str, list[Explanation]]
    """By code: the first few limitations, or all if all were asked for."""
    titles: Mapping[str, str]
    """The name in the run of each referrer, by digest. Empty unless all limitations were asked for."""
    html: Path | None = None


def summarize(bundle: Bundle, *, every: bool = False) -> Inspection:
    """Inspect a verified bundle. Explain the first five limitations of each code or, with `every`, all."""
    files, sizes = Counter[str](), Counter[str]()
    for member in bundle.members():
        files[member.role] += 1
        sizes[member.role] += member.size
    examples: dict[str, list[LimitationRow]] = {}
    for row in bundle.limitations():
        if len(examples.setdefault(row.code, [])) < _EXAMPLES or every:
            examples[row.code].append(row)
    holdings = tuple(Holding(role, files[role], sizes[role]) for role in sorted(files))
    checks = tuple(Check(**check) for check in bundle.validation()["checks"])
    explain = Explainer(bundle).explain
    explanations = {code: list(map(explain, rows)) for code, rows in examples.items()}
    referrers = {digest for listed in explanations.values() for each in listed for digest in each.referrers}
    titles: dict[str, str] = {digest: bundle.names.title(digest) for digest in referrers} if every else {}
    return Inspection(bundle.verified, bundle.compressed, holdings, checks, explanations, titles)


@dataclass(frozen=True)
class ListedFile:
    """One line of `ls`: a member, or a sealed file that was left out."""

    path: str | None
    """Its path in the bundle. None for a file that was left out."""
    names: Sequence[str]
    """Its paths in the run."""
    file_class: str | None
    digest: str
    size: int
    ids: Sequence[Identity] = ()
    """The kinds and IDs of the documents in it."""


def files_of(bundle: Bundle) -> Iterator[ListedFile]:
    """Yield every member in path order, and then every file that was left out. No content is read."""
    names, members = bundle.names, list(bundle.members())
    # The documents are read first, in the archive's order, so that each frame of a compressed bundle is expanded once.
    identities = [names.ids(member.digest) if member.contracts else () for member in members]
    for member, ids in zip(members, identities, strict=True):
        own = names.of(member) if member.canonical else []
        yield ListedFile(member.path, own, member.file_class, member.digest, member.size, ids)
    for row in bundle.omitted():
        withheld = WITHHELD if row.code == Limitation.WITHHELD_OMITTED.code else None
        yield ListedFile(None, names.of(row), row.file_class or withheld, row.digest or "", row.size or 0)


def row_of(bundle: Bundle, label: str) -> RunRow:
    """The row that a study would give this run, read from its seal and run records without verifying it whole."""
    names, envelope = bundle.names, bundle.envelope
    files = {document.member.digest for document in bundle.documents(paths.RUN)}
    records = [record for digest in sorted(files) for record in run_records(digest, names.value(digest))]
    marked = names.marker.run_id if names.marker else None
    backends = (names.value(member.digest) for member in bundle.members(paths.BACKEND_RUN))
    backend_ids = [each["run_id"] for each in backends if type(each) is dict and type(each.get("run_id")) is str]
    run = the_run(records, envelope.run, marked) if envelope.run else None
    status, outcome = run.status if run else (None, None)
    run_id = only_id(run_ids(records, marked, filter(None, backend_ids)))
    return RunRow(label, INCLUDED, run_id, status, outcome, envelope.account.origin[0], bundle.root)
