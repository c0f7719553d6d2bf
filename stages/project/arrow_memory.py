"""Giving memory back, so that the copies which a large row passes through do not add up."""

from __future__ import annotations

import ctypes

import pyarrow as pa

# Arrow's default pool parses faster, but keeps much of what it has freed.
FRUGAL_POOL = pa.system_memory_pool()


def trim_heap() -> None:
    """glibc keeps freed memory until it is asked. `FRUGAL_POOL.release_unused()` acts only on the default pool."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
