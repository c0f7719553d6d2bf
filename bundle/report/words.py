"""Formatting a bundle's facts and limitations as text and JSON. An unsigned bundle is never called authentic."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from evibag.bundle.evidence.documents import RunStatus
from evibag.bundle.metadata.classes import GROUND_WORDS, WITHHELD
from evibag.bundle.metadata.envelope import Account, Envelope
from evibag.bundle.metadata.limitations import BY_CODE, GRAVE, Limitation, LimitationCount
from evibag.bundle.metadata.rows import INCLUDED, LIMITATION_OF_STATE, WITHDRAWN, LimitationRow, RunRow
from evibag.bundle.report.history import history_json, history_lines
from evibag.cas.base.errors import escaped, printable, shown
from evibag.cas.base.strict_json import Json

if TYPE_CHECKING:
    # A warm export uses this module, and must not pay for importing the verifier.
    from evibag.bundle.verifier.one_pass import Verified

Facts = list[tuple[str, str]]
"""Pairs of a label and a text, printed in two columns."""

UNAUTHENTICATED_FACT = ("trust", "integrity only: nothing shows who made it")

_WITHHELD = {"include": "shipped and labelled; it may reveal ground truth", "omit": "left out, by digest and size"}

_EXPECTED_BY = {"study": "the RAES study names it", "pin": "it is pinned"}


def counted(number: int, noun: str) -> str:
    """A number with its noun: "1 file", "2,000 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size_in_words(size: int) -> str:
    """A size in binary units: "12 bytes", "1.5 MiB"."""
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else counted(size, "byte")


def aligned(facts: Facts) -> list[str]:
    """Format facts as indented lines in two columns."""
    return [f"  {label:<12}{text}" for label, text in facts]


def account_in_words(account: Account) -> str:
    """How the exporter says that it authenticated the run."""
    ways = []
    if account.signers:
        ways.append(f"attested by {', '.join(account.signers)}")
    if "pin" in account.authenticated_by:
        ways.append(f"pinned to {account.marker}")
    return " and ".join(ways) or "nobody vouches for the run; only its integrity was checked"


def class_facts(envelope: Envelope) -> Facts:
    """For each class, how many files were shipped and how many were left out."""
    if not envelope.profile.classes:
        withheld = [(WITHHELD, _WITHHELD[envelope.withheld])] if envelope.withheld in _WITHHELD else []
        return [*withheld, ("classes", "format 1 has none; `evibag export BUNDLE` classes its files")]
    facts = []
    for total in envelope.classes:
        parts = [f"{counted(total.files, 'file')} shipped ({size_in_words(total.size)})"] if total.files else []
        if total.omitted:
            parts.append(f"{counted(total.omitted, 'file')} left out")
        if total.files and total.name == WITHHELD:
            parts.append("may reveal ground truth")
        facts.append((total.name, "; ".join(parts)))
    return facts


def run_facts(envelope: Envelope, status: RunStatus | None) -> Facts:
    """A run's status or a study's number of runs, followed by the classes and projections."""
    if envelope.runs:
        facts = [("runs", f"{envelope.runs.included:,} included of {envelope.runs.expected:,} expected")]
    elif status:
        facts = [("run", f"status {status.run_status}, outcome {status.outcome_status} (the run's own words)")]
    else:
        facts = [("run", "no single RAES run record, so no status")]
    if envelope.sealed_after_run:
        facts.append(("", f"{counted(envelope.sealed_after_run, 'file')} attested by an operator after the run"))
    return [*facts, *class_facts(envelope), ("projections", ", ".join(envelope.projections) or "none")]


def releases_in_words(releases: Mapping[str, str]) -> str:
    """A comma-separated list of libraries, each with its release."""
    return ", ".join(f"{library} {release}" for library, release in releases.items())


def _count_line(count: int, noun: str, meaning: str, code: str) -> str:
    number, unit = counted(count, noun).split()
    return f"  {number:>5} {unit:<11}{meaning} [{code}]"


def limitation_line(limitation: LimitationCount) -> str:
    """One line with a limitation's count, unit, meaning and code."""
    return _count_line(limitation.count, limitation.unit, printable(limitation.meaning), limitation.code)


def limitations_heading(any_at_all: bool, of_study: bool) -> str:
    """The heading above the limitations. A study's excludes those of its runs, and says so."""
    scope = " of the study itself" if of_study else ""
    return f"Limitations{scope}" if any_at_all else f"No limitations{scope}."


def limitation_lines(
    limitations: Iterable[LimitationCount], *, remedies: bool = False, of_study: bool = False
) -> list[str]:
    """A heading and a line for each limitation. `remedies` adds the exporter's remedy to some."""
    lines = []
    for limitation in limitations:
        lines.append(limitation_line(limitation))
        if remedies and limitation.code.startswith(("document.", "projection.", "content.missing")):
            lines.append(f"{'':19}{limitation.remedy}")
    return [limitations_heading(bool(lines), of_study), *lines]


def omission_in_words(row: LimitationRow) -> str:
    """A clause saying why a sealed file was left out."""
    size = size_in_words(row.size or 0)
    if row.code == Limitation.SECRET_OMITTED.code:
        return f"left out ({size}), as it is a private key or a .env file"
    # Format 1 had no classes, and left out only what a record withholds.
    ground = row.ground or "record"
    return f"left out ({size}); its class is {row.file_class or 'withheld'}, as {GROUND_WORDS.get(ground, ground)}"


def status_in_words(run: RunRow) -> str:
    """A run's status and outcome, as its own record gives them."""
    return f"status {run.status}, outcome {run.outcome}" if run.status else "no status"


def why_not_included(run: RunRow) -> str:
    """A clause saying why a study has no bundle for this run."""
    if run.state == WITHDRAWN:
        return f"the publisher withdrew it, saying '{escaped(run.note or '')}'"
    if run.state == "absent":
        return f"{_EXPECTED_BY.get(run.reason or '', 'it was expected')}, but it was not found"
    if run.state == "refused":
        return "it could not be exported" + (f" [{run.reason}]" if run.reason else "")
    return "it has no seal" if run.state == "unsealed" else "it repeats a run that is here under another label"


def _first_labels(labels: Sequence[str], most: int = 5) -> str:
    return ", ".join(map(shown, labels[:most])) + (f" and {len(labels) - most:,} more" if len(labels) > most else "")


def study_lines(
    envelope: Envelope,
    runs: Sequence[RunRow],
    run_limitations: Mapping[str, Sequence[LimitationCount]],
    *,
    proved: bool = False,
) -> list[str]:
    """A study's summary: its runs by status and state, its classes, its history, and its grave limitations.

    `proved` says that the history was checked against the previous version.
    """
    total, *others = run_facts(envelope, None)
    statuses = Counter(status_in_words(run) for run in runs if run.state == INCLUDED)
    facts = [("", f"{number:,} with {status}") for status, number in statuses.most_common()]
    for state in LIMITATION_OF_STATE:
        if labels := [run.label for run in runs if run.state == state]:
            facts.append(("", f"{len(labels):,} {state}: {_first_labels(labels)}"))
    labels_by_code = defaultdict(list)
    for label, limitations in run_limitations.items():
        for limitation in limitations:
            if limitation.code in GRAVE:
                labels_by_code[limitation.code].append(label)
    lines = aligned([total, *facts, *others]) + history_lines(runs, envelope.previous, proved=proved)
    if labels_by_code:
        lines.append("Grave limitations within runs")
    for code, known in BY_CODE.items():
        if labels := sorted(labels_by_code[code]):
            lines += [_count_line(len(labels), "run", known.meaning, code), f"{'':19}{_first_labels(labels)}"]
    return lines


def trust_facts(verified: Verified) -> Facts:
    """The root, who signed the bundle, and who vouches for the run."""
    if verified.signers:
        signed = f"by {', '.join(verified.signers)}"
    elif verified.signatures:
        signed = f"carries {counted(verified.signatures, 'signature')}, not checked: that needs --trust"
    else:
        signed = "no"
    account = verified.envelope.account
    if verified.source_signers:
        source = f"attested by {', '.join(verified.source_signers)} (checked here)"
    elif verified.is_study:
        source = "each run's bundle has the exporter's claim for its seal"
    elif account.authenticated_by:
        source = f"the exporter's claim: {account_in_words(account)}"
    else:
        source = account_in_words(account)
    root = f"{verified.root} (as pinned)" if verified.pinned else verified.root
    facts = [("root", root), ("signed", signed), ("source", source)]
    if verified.deep is not None:
        facts.append(("schemas", f"{counted(verified.deep, 'document')} checked; no undisclosed failure"))
    if verified.not_checked:
        facts.append(("not checked", _first_labels(verified.not_checked, 20)))
    return facts


def fact_lines(verified: Verified, *further: tuple[str, str]) -> list[str]:
    """The lines about trust, then the `further` facts, then those about the run or study."""
    facts = [*trust_facts(verified), *further]
    if verified.is_study:
        return aligned(facts) + study_lines(
            verified.envelope, verified.runs, verified.run_limitations, proved=bool(verified.follows)
        )
    if verified.run_id is not None:
        facts.append(("run ID", shown(verified.run_id)))
    return aligned(facts + run_facts(verified.envelope, verified.status))


def _size_of(verified: Verified) -> str:
    """The number of runs in a study, or of members in a run's bundle, in words."""
    runs = verified.envelope.runs
    return f"a study of {counted(runs.included, 'run')}" if runs else counted(verified.envelope.members, "member")


def verified_lines(name: str, verified: Verified) -> list[str]:
    """The full report of `verify` on one bundle."""
    members = _size_of(verified)
    headline = (
        f"Verified {name}: {members}"
        if verified.authenticated
        else f"Intact {name}: {members}. Integrity only: nothing shows who made it."
    )
    limitations = limitation_lines(verified.envelope.limitations, of_study=verified.is_study)
    return [headline, *fact_lines(verified), *limitations]


def verified_line(name: str, verified: Verified) -> str:
    """The one-line report of `verify` on one of several bundles."""
    envelope = verified.envelope
    if envelope.runs:
        said = f"{_size_of(verified)}, of {envelope.runs.expected:,} expected"
    else:
        run = "no run ID" if verified.run_id is None else f"run {shown(verified.run_id)}"
        said = f"{run}, {status_in_words(verified.as_row(name))}"
    within = (each for limitations in verified.run_limitations.values() for each in limitations)
    codes = {each.code for each in (*envelope.limitations, *within)}
    notes = [code for code in BY_CODE if code in codes and code in GRAVE]
    if withdrawn := sum(run.state == WITHDRAWN for run in verified.runs):
        notes.append(f"{withdrawn:,} withdrawn")
    if envelope.withheld == "include":
        notes.append("ships withheld files")
    if verified.not_checked:
        notes.append(f"not checked: {_first_labels(verified.not_checked)}")
    line = f"{name}: {said}" + (f" ({', '.join(notes)})" if notes else "")
    return f"Verified {line}" if verified.authenticated else f"Intact {line}. Integrity only."


def _study_json(verified: Verified) -> dict[str, Json]:
    runs = [run.as_json() for run in verified.runs]
    return {"runs": runs, **history_json(verified.runs, verified.previous), "follows": verified.follows}


def verified_json(path: str, verified: Verified) -> dict[str, Json]:
    """The object that `verify --json` prints for one bundle."""
    envelope = verified.envelope
    return {
        "path": path,
        "root": verified.root,
        "authenticated": verified.authenticated,
        "pinned": verified.pinned,
        "signers": verified.signers,
        "signatures": verified.signatures,
        "source": {"claim": envelope.account.as_json(), "signers": verified.source_signers},
        "run": verified.status._asdict() if verified.status else None,
        "run_id": verified.run_id,
        **(_study_json(verified) if verified.is_study else {}),
        "members": envelope.members,
        "sealed_after_run": envelope.sealed_after_run,
        "withheld": envelope.withheld,
        "projections": envelope.projections,
        "libraries": envelope.libraries,
        "limitations": [limitation.as_json() for limitation in envelope.limitations],
        "classes": [total.as_json() for total in envelope.classes],
        "format": envelope.profile.name,
        "deep": verified.deep,
        "not_checked": verified.not_checked,
    }
