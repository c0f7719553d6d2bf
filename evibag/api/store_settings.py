"""Where the store is, and how large it may grow."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evibag.cas.base.arguments import refuse_secret
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.base.named_files import StrPath
from evibag.cas.gc import keep_under
from evibag.cas.store import Store, open_store

DEFAULT_CAP = "20GiB"


def store_path(store: StrPath | None) -> Path:
    """`store`, else EVIBAG_STORE, else the user's cache folder."""
    if chosen := store or os.environ.get("EVIBAG_STORE"):
        refuse_secret(chosen, "What was given as the store")
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("evibag")


def parse_size(text: str) -> int:
    """Read a size such as `500MB`, `20GiB` or `20G`, which is the same."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])(i?b)?|b)?", text.strip().lower())
    if match is None:
        raise CasCode.USAGE(f"{shown(text)} is not a size.", "Write it like 500MB or 20GiB.")
    base: int = 1000 if match[3] == "b" else 1024
    return int(float(match[1]) * base ** " kmgt".index(match[2] or " "))


def store_cap() -> int:
    return parse_size(os.environ.get("EVIBAG_STORE_CAP") or DEFAULT_CAP)


@contextmanager
def capped_store(root: Path) -> Iterator[Store]:
    """Open the store, and afterwards keep it under its cap, whether the work was done or refused."""
    cap = store_cap()
    with open_store(root) as store:
        try:
            yield store
        except EvibagError:
            with suppress(OSError):
                keep_under(store, cap)
            raise
        keep_under(store, cap)
