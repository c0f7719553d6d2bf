"""The top of the page: what the run record, the envelope and the attestation state.

The page authenticates nothing, so each key in it is only a claim. No result of the experiment is read.
"""

from __future__ import annotations

import re

from evibag.bundle import paths
from evibag.bundle.evidence.documents import raes_documents
from evibag.bundle.evidence.references import parts_at
from evibag.bundle.metadata.envelope import Account
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.report import words
from evibag.bundle.trust import dsse
from evibag.cas.base.errors import printable
from evibag.cas.base.strict_json import Json
from evibag.page.files import Section, name_at, prose_at


def _tone(status: str | None, outcome: str | None) -> str:
    """The colour for a run's status and outcome. Success gets none, since the page passes no judgement."""
    if status in ("failed", "aborted", "invalidated", "superseded") or outcome == "failed":
        return "bad"
    return "plain" if status in ("completed", "sealed") and outcome == "succeeded" else "warn"


def _run_document(bundle: Bundle) -> Json:
    """The run's own run record, or None if there is no single one."""
    value = bundle.names.value(bundle.envelope.run)
    runs = [run for _, _, run in raes_documents(value, (paths.RUN,))]
    named = (run for run in runs if run.get("run_id") == bundle.verified.run_id)
    return runs[0] if len(runs) == 1 else next(named, None)


def describe_run(bundle: Bundle) -> Section:
    """A run's task, times and ending, from its run record. A field that the record lacks is empty."""
    run = _run_document(bundle)
    status, outcome = bundle.verified.status or ("", "")
    started = name_at(run, "started_at")
    day = re.match("[0-9]{4}-[0-9]{2}-[0-9]{2}", started)  # In the time zone that the record gives.
    return {
        "run_id": printable(bundle.verified.run_id or ""),
        "task": name_at(run, "task_ref", "ref_id"),
        "date": day[0] if day else "",
        "started": started,
        "ended": name_at(run, "ended_at"),
        "status": status,
        "outcome": outcome,
        "tone": _tone(status, outcome),
        "reason": prose_at(run, "invalidation", "reason"),
        "superseded_by": name_at(run, "invalidation", "superseded_by", "ref_id"),
        "deviations": tuple(filter(None, (prose_at(each) for _, each in parts_at(run, "deviations")))),
    }


def run_title(run: Section) -> str:
    """The title of a run's page, given what `describe_run` returned."""
    ending = f"{run['status']}, outcome {run['outcome']}" if run["status"] else "no status"
    name = f"Run {run['run_id']}" if run["run_id"] else "A run without an ID"
    return " · ".join(str(part) for part in (f"{name}: {ending}", run["task"], run["date"]) if part)


def _source(account: Account) -> str:
    """A sentence on how the exporter says that it authenticated the run."""
    ways = []
    if account.signers:
        ways.append(f"a signature by {', '.join(account.signers)}")
    if "pin" in account.authenticated_by:
        ways.append(f"the pinned digest {account.marker}")
    if not ways:
        return "Nobody vouches for the run. The exporter checked only its integrity."
    return f"The exporter claims to have checked the run against {' and '.join(ways)}. That claim was not checked."


def _facts(bundle: Bundle) -> words.Facts:
    envelope = bundle.envelope
    facts = [] if bundle.verified.is_study else [("Source", _source(envelope.account))]
    if envelope.sealed_after_run:
        late = words.counted(envelope.sealed_after_run, "file")
        facts.append(("After the run", f"{late} listed by an operator, and not by the run's producer."))
    return [
        *facts,
        ("Projections", ", ".join(envelope.projections) or "None"),
        ("Format", f"{envelope.profile.name}, made with {words.releases_in_words(envelope.libraries)}"),
    ]


def summary_of(bundle: Bundle, label: str | None) -> Section:
    """The root, signatures and classes of a verified bundle. `label` is set for a run opened inside a study."""
    envelope = bundle.envelope
    signatures = dsse.parse_attestation(bundle.attestation).signatures if bundle.attestation else ()
    return {
        "root": bundle.root,
        "keys": [printable(key) for key, _ in signatures],
        "classes": envelope.classes if envelope.profile.classes else None,
        "withheld": envelope.withheld,
        "label": label and printable(label),
        "facts": _facts(bundle),
    }
