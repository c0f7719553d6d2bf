"""Looking at a file that is neither a document nor a record's content, for signs that it is not harmless."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from evibag.bundle.evidence import places
from evibag.bundle.evidence.documents import JSON_START, Pointer
from evibag.bundle.profiles import limits
from evibag.stages.verify_seal.classes import secret_files
from evibag.stages.verify_seal.closure.loose_records import (
    Loose,
    Records,
    content_in_text,
    ids_in_text,
    may_hide,
    named_in_text,
    read_records,
    records_listed_in,
)

Contents = Callable[[], Iterable[bytes]]

_RECORD_WORDS = (b"redaction_state", b"raw_content", b"experiment-evidence-record/")
_PLAN_WORDS = (b'"visibility_class"', b'"aptl-capture-plan/')


@dataclass(frozen=True, slots=True)
class Signs:
    """What examining a file found."""

    holds_secret: bool = False
    may_withhold: bool = False
    """It holds a record that withholds, or one too damaged to show that it does not."""
    withheld: Sequence[Pointer] = ()
    """Everything that those records may mean as their content."""
    content: Sequence[Pointer] = ()
    """What those records plainly give as their content."""
    loose: Sequence[Loose] = ()
    unreadable_plan: bool = False
    record_ids: Sequence[str | None] = ()
    named_records: Collection[str] = ()
    """The record IDs that it lists, if it is a run document that cannot be read."""
    broken_records: int = 0
    """The least number of records that it holds, or held, and that could not be parsed."""


NO_SIGNS = Signs()


def _windows(contents: Contents) -> Iterator[bytes]:
    """Yield a file's text in overlapping pieces, so that no sign is missed at a boundary."""
    tail, wide = b"", None
    for chunk in contents():
        wide = b"\0" in chunk[:8] if wide is None else wide
        yield (text := tail + (secret_files.as_ascii(chunk) if wide else chunk))
        tail = text[-secret_files.KEY_BYTES // 2 :]


def _may_have_lost_a_record(contents: Contents) -> bool:
    """For text that does not parse: true for an array, and for JSON Lines whose last line shows nothing of a record."""
    start = end = b""
    for end in _windows(contents):
        start = start or end
    before, _, last = end.rstrip().rpartition(b"\n")
    is_cut_line = bool(before) and last.startswith(b"{") and not last.endswith(b"}")
    shows_record = b"raw_content" in last or b"evidence_record_id" in last
    return start.removeprefix(BOM_UTF8).lstrip().startswith(b"[") or (is_cut_line and not shows_record)


def examine(names: Collection[str], size: int, contents: Contents) -> Signs:
    """Search a file for private keys, evidence records and capture plans. `contents` reads it from its start."""
    env, as_json, secret, record, plan = secret_files.named_as_env(names), None, False, False, False
    listed: set[str] = set()
    for text in _windows(contents):
        as_json = bool(JSON_START.match(text)) if as_json is None else as_json
        secret = secret or secret_files.holds_key(text) or (env and secret_files.has_setting(text))
        # Other text, such as a log that shows a record, counts only if that record may withhold.
        if not record and any(word in text for word in _RECORD_WORDS):
            record = as_json or b"withheld" in text.lower()
        plan = plan or (as_json and any(word in text for word in _PLAN_WORDS))
        if as_json and b'"evidence_record_refs"' in text:
            listed.update(records_listed_in(text))
    filed_as_record = any(places.RECORDS.search(name) and not places.tool_of(name) for name in names)
    filed_as_plan = any(map(places.CAPTURE_PLANS.search, names))
    if not (record or plan or filed_as_record or filed_as_plan):
        return Signs(secret, named_records=listed) if secret or listed else NO_SIGNS
    found = read_records(b"".join(contents())) if size <= limits.DOCUMENT_BYTES else Records(parsed=False)
    # Records may also be inside its strings, where only the text shows them.
    hidden = (
        record
        and not found.ids
        and any(b"withheld" in text and b"redaction_state" in text for text in _windows(contents))
    )
    unknown = (record or filed_as_record) and (not found.parsed or hidden or (filed_as_record and not found.ids))
    ids = ids_in_text(_windows(contents)) if unknown else found.ids
    return Signs(
        secret,
        record_ids=ids,
        named_records=listed,
        broken_records=len(ids) + (not found.parsed and _may_have_lost_a_record(contents)) if unknown else 0,
        may_withhold=bool(unknown or found.withholding),
        withheld=named_in_text(_windows(contents)) if unknown else found.withheld,
        content=content_in_text(_windows(contents)) if unknown else found.withheld,
        loose=found.loose,
        unreadable_plan=(plan or filed_as_plan)
        and not (plan and found.parsed and not any(map(may_hide, _windows(contents)))),
    )
