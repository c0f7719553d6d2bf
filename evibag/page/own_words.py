"""What a run says of itself: its task, its time, how it ended and why. No result is read, and nothing need conform."""

from __future__ import annotations

import re
from dataclasses import dataclass

from evibag.bundle import paths
from evibag.bundle.evidence.documents import raes_documents
from evibag.bundle.evidence.references import parts_at
from evibag.bundle.reader.bundle import Bundle
from evibag.cas.base.errors import printable
from evibag.cas.base.strict_json import Json
from evibag.page.source_text import name_at, prose_at


@dataclass(frozen=True)
class OwnWords:
    """A text is empty if the run does not give it."""

    run_id: str
    task: str
    date: str
    """The day on which it started, in the time zone that it gives."""
    started: str
    ended: str
    status: str
    outcome: str
    tone: str
    reason: str
    superseded_by: str
    deviations: tuple[str, ...]


def tone_of(status: str | None, outcome: str | None) -> str:
    """How a run's ending is set off. Success gets no colour, since the page praises nothing."""
    if status in ("failed", "aborted", "invalidated", "superseded") or outcome == "failed":
        return "bad"
    return "plain" if status in ("completed", "sealed") and outcome == "succeeded" else "warn"


def _run_document(bundle: Bundle) -> Json:
    value = bundle.names.value(bundle.verified.envelope.run)
    runs = [run for _, _, run in raes_documents(value, (paths.RUN,))]
    named = (run for run in runs if run.get("run_id") == bundle.verified.run_id)
    return runs[0] if len(runs) == 1 else next(named, None)


def own_words_of(bundle: Bundle) -> OwnWords:
    run = _run_document(bundle)
    status, outcome = bundle.verified.status or ("", "")
    started = name_at(run, "started_at")
    day = re.match("[0-9]{4}-[0-9]{2}-[0-9]{2}", started)
    return OwnWords(
        run_id=printable(bundle.verified.run_id or ""),
        task=name_at(run, "task_ref", "ref_id"),
        date=day[0] if day else "",
        started=started,
        ended=name_at(run, "ended_at"),
        status=status,
        outcome=outcome,
        tone=tone_of(status, outcome),
        reason=prose_at(run, "invalidation", "reason"),
        superseded_by=name_at(run, "invalidation", "superseded_by", "ref_id"),
        deviations=tuple(filter(None, (prose_at(each) for _, each in parts_at(run, "deviations")))),
    )


def run_title(words: OwnWords) -> str:
    ending = f"{words.status}, outcome {words.outcome}" if words.status else "no status"
    name = f"Run {words.run_id}" if words.run_id else "A run without an ID"
    return " · ".join(filter(None, (f"{name}: {ending}", words.task, words.date)))
