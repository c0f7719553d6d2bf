"""Source text as the page shows it: of bounded length, with whatever hides or reorders text spelled out."""

from __future__ import annotations

from evibag.bundle.evidence.references import text_at
from evibag.cas.base.errors import printable
from evibag.cas.base.strict_json import Json


def name_at(value: Json, *steps: str) -> str:
    """Empty if there is no text at `steps`."""
    return printable(text_at(value, *steps) or "")


def prose_at(value: Json, *steps: str) -> str:
    """As `name_at`, but on one line."""
    return printable(" ".join((text_at(value, *steps) or "").split()))
