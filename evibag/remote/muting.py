"""Keeping an SDK's log quiet while evibag calls it: its lines hold URLs, headers and the server's own words."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

_lock = Lock()
_levels: dict[str, list[int]] = {}


@contextmanager
def muted(library: str) -> Iterator[None]:
    """The library's level comes back when the last of any overlapping blocks ends."""
    logger = logging.getLogger(library)
    with _lock:
        _levels.setdefault(library, []).append(logger.level)
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        with _lock:
            logger.setLevel(_levels[library].pop())
