"""What an evidence record says about its content. What it does not plainly say counts as the strictest."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from evibag.bundle.evidence import documents
from evibag.bundle.metadata.classes import SENSITIVITIES, WITHHELD
from evibag.cas.base.strict_json import Json


class Disclosure(NamedTuple):
    sensitivity: str
    labels: tuple[str, ...]
    requirement: str | None


# A hundred thousand records have a few of these in common.
_disclosure = lru_cache(maxsize=1024)(Disclosure)


def disclosure_of(record: Json) -> Disclosure:
    content, requirement = record.get("raw_content"), record.get("capture_requirement_ref")
    labels: tuple[str, ...] = ("loss",) if type(content) is dict and content.get("loss_disclosure") else ()
    if record.get("redaction_state") != "none":
        if documents.withholds(record):
            labels += (WITHHELD,)
        elif documents.state_in(record["redaction_state"]) == "redacted":
            labels += ("redacted",)
    sensitivity = documents.sensitivity_in(record) or SENSITIVITIES[-1]
    return _disclosure(sensitivity, labels, requirement if type(requirement) is str else None)
