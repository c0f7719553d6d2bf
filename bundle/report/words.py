"""Saying what was established, in words and as JSON. An unsigned bundle is never called sealed or authentic."""

from __future__ import annotations

from collections.abc import Iterable

from evibag.bundle.evidence.run_records import RunStatus
from evibag.bundle.metadata.classes import WITHHELD
from evibag.bundle.metadata.envelope import Account, Envelope
from evibag.bundle.metadata.limitations import LimitationCount
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.strict_json import Json

Facts = list[tuple[str, str]]

_WITHHELD = {"include": "shipped and labelled; it may reveal ground truth", "omit": "left out, by digest and size"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size_in_words(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else counted(size, "byte")


def aligned(facts: Facts) -> list[str]:
    return [f"  {label:<12}{text}" for label, text in facts]


def account_in_words(account: Account) -> str:
    ways = []
    if account.signers:
        ways.append(f"attested by {', '.join(account.signers)}")
    if "pin" in account.authenticated_by:
        ways.append(f"pinned to {account.marker}")
    return " and ".join(ways) or "nobody vouches for the run; only its integrity was checked"


def class_facts(envelope: Envelope) -> Facts:
    """What ships of each class, and what does not."""
    if not envelope.profile.classed:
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
    said = f"status {status.run_status}, outcome {status.outcome_status} (the run's own words)" if status else None
    facts = [("run", said or "no single RAES run record, so no status")]
    if envelope.sealed_after_run:
        facts.append(("", f"{counted(envelope.sealed_after_run, 'file')} attested by an operator after the run"))
    return [*facts, *class_facts(envelope), ("projections", ", ".join(envelope.projections) or "none")]


def limitation_lines(limitations: Iterable[LimitationCount], *, remedies: bool = False) -> list[str]:
    lines = []
    for limitation in limitations:
        lines.append(f"  {limitation.count:>5,}  {limitation.meaning} [{limitation.code}]")
        if remedies and limitation.code.startswith(("document.", "projection.", "content.missing")):
            lines.append(f"         {limitation.remedy}")
    return ["Limitations", *lines] if lines else ["No limitations."]


def verified_facts(verified: Verified) -> Facts:
    if verified.signers:
        signed = f"by {', '.join(verified.signers)}"
    elif verified.signatures:
        signed = f"carries {counted(verified.signatures, 'signature')}, not checked: that needs --trust"
    else:
        signed = "no"
    account = verified.envelope.account
    if verified.source_signers:
        source = f"attested by {', '.join(verified.source_signers)} (checked here)"
    elif account.authenticated_by:
        source = f"the exporter's claim: {account_in_words(account)}"
    else:
        source = account_in_words(account)
    root = f"{verified.root} (as pinned)" if verified.pinned else verified.root
    facts = [("root", root), ("signed", signed), ("source", source)]
    if verified.deep is not None:
        facts.append(("schemas", f"{counted(verified.deep, 'document')} checked; no undisclosed failure"))
    return facts + run_facts(verified.envelope, verified.status)


def verified_lines(name: str, verified: Verified) -> list[str]:
    members = counted(verified.envelope.members, "member")
    headline = (
        f"Verified {name}: {members}"
        if verified.authenticated
        else f"Intact {name}: {members}. Integrity only: nothing shows who made it."
    )
    return [headline, *aligned(verified_facts(verified)), *limitation_lines(verified.envelope.limitations)]


def verified_json(path: str, verified: Verified) -> dict[str, Json]:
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
        "members": envelope.members,
        "sealed_after_run": envelope.sealed_after_run,
        "withheld": envelope.withheld,
        "projections": envelope.projections,
        "libraries": envelope.libraries,
        "limitations": [limitation.as_json() for limitation in envelope.limitations],
        "classes": [total.as_json() for total in envelope.classes],
        "format": envelope.profile.name,
        "deep": verified.deep,
    }
