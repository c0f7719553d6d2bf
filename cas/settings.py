"""Where the store is, and how large it may grow."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evibag.cas.base.arguments import StrPath, refuse_secret
from evibag.cas.base.errors import CasCode, EvibagError, shown
from evibag.cas.gc import keep_under
from evibag.cas.store import ELSEWHERE, Store, open_store

DEFAULT_CAP = "20GiB"


def store_path(store: StrPath | None) -> Path:
    """Return the store's folder: `store`, else EVIBAG_STORE, else `evibag` in the user's cache folder."""
    if chosen := store or os.environ.get("EVIBAG_STORE"):
        refuse_secret(chosen, "What was given as the store")
        return Path(os.path.expanduser(chosen))
    import platformdirs

    # With no home folder, some releases of platformdirs raise, and others leave the `~` in place.
    with suppress(RuntimeError):
        if (default := platformdirs.user_cache_path("evibag")).is_absolute():
            return default
    raise CasCode.STORE_UNSAFE("The store has no default place: HOME is not set to a folder.", ELSEWHERE)


def parse_size(text: str) -> int:
    """Read a size such as `500MB`, `20GiB` or `20G`, which is the same."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])(i?b)?|b)?", text.strip().lower())
    if match is None:
        raise CasCode.USAGE(f"{shown(text)} is not a size.", "Write it like 500MB or 20GiB.")
    base: int = 1000 if match[3] == "b" else 1024
    return int(float(match[1]) * base ** " kmgt".index(match[2] or " "))


def store_cap() -> int:
    """Return the size in bytes that the store is kept under: EVIBAG_STORE_CAP, else the default."""
    try:
        return parse_size(os.environ.get("EVIBAG_STORE_CAP") or DEFAULT_CAP)
    except EvibagError as error:
        raise CasCode.USAGE(f"EVIBAG_STORE_CAP: {error.message}", error.hint) from None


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
