"""What the envelope and the attestation say. The page authenticates nothing, so each key in it is only a claim."""

from __future__ import annotations

from dataclasses import dataclass

from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.envelope import Account
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.report import words
from evibag.bundle.trust import dsse
from evibag.cas.base.errors import printable


@dataclass(frozen=True)
class Summary:
    root: str
    keys: list[str]
    """The key that each signature names, which is empty if it names none."""
    classes: tuple[ClassTotal, ...] | None
    """None in format 1."""
    withheld: str
    label: str | None
    """For a run that was opened inside its study."""
    facts: words.Facts


def _source(account: Account) -> str:
    ways = []
    if account.signers:
        ways.append(f"a signature by {', '.join(account.signers)}")
    if "pin" in account.authenticated_by:
        ways.append(f"the pinned digest {account.marker}")
    if not ways:
        return "Nobody vouches for the run. The exporter checked only its integrity."
    return f"The exporter claims to have checked the run against {' and '.join(ways)}. That claim was not checked."


def _facts(bundle: Bundle) -> words.Facts:
    envelope = bundle.verified.envelope
    facts = [] if bundle.verified.is_study else [("Source", _source(envelope.account))]
    if envelope.sealed_after_run:
        late = words.counted(envelope.sealed_after_run, "file")
        facts.append(("After the run", f"{late} listed by an operator, and not by the run's producer."))
    return [
        *facts,
        ("Projections", ", ".join(envelope.projections) or "None"),
        ("Format", f"{envelope.profile.name}, made with {words.releases_in_words(envelope.libraries)}"),
    ]


def summary_of(bundle: Bundle, label: str | None) -> Summary:
    envelope = bundle.verified.envelope
    signatures = dsse.parse_attestation(bundle.attestation).signatures if bundle.attestation else ()
    return Summary(
        root=bundle.root,
        keys=[printable(key) for key, _ in signatures],
        classes=envelope.classes if envelope.profile.classes else None,
        withheld=envelope.withheld,
        facts=_facts(bundle),
        label=label and printable(label),
    )
