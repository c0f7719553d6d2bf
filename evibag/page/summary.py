"""The page's summary, in words. The page authenticates nothing, so it names no signer, not even a claimed one.

The run's outcome is a result, and is left out.
"""

from __future__ import annotations

from evibag.bundle.metadata.envelope import Account
from evibag.bundle.report import words as report
from evibag.bundle.verifier.one_pass import Verified

_WAYS = {"attestation": "a signature", "pin": "a pinned digest"}


def _signature(verified: Verified) -> str:
    if not verified.signatures:
        return "None. The bundle is unsigned."
    return f"Carries {report.counted(verified.signatures, 'signature')}, not checked. Anyone can add one."


def _source(account: Account) -> str:
    if not account.authenticated_by:
        return "Nobody vouches for the run. The exporter checked only its integrity."
    ways = " and ".join(_WAYS[way] for way in account.authenticated_by)
    return f"The exporter claims to have checked the run against {ways}. That claim was not checked."


def _status(verified: Verified) -> str:
    if verified.status is None:
        return "None. There is no single RAES run record."
    return f"“{verified.status.run_status}”: the run's own word, which says nothing of this bundle."


def facts_of(verified: Verified) -> report.Facts:
    envelope = verified.envelope
    facts = [
        ("Signature", _signature(verified)),
        ("Source", _source(envelope.account)),
        ("Run status", _status(verified)),
    ]
    if envelope.sealed_after_run:
        late = report.counted(envelope.sealed_after_run, "file")
        facts.append(("After the run", f"{late} listed by an operator, and not by the run's producer."))
    shared = dict(report.run_facts(envelope, None))
    if "withheld" in shared:
        facts.append(("Withheld content", f"{shared['withheld'].capitalize()}."))
    libraries = ", ".join(f"{library} {release}" for library, release in envelope.libraries.items())
    return [*facts, ("Projections", shared["projections"]), ("Made with", libraries)]
