"""Giving freed memory back to the system. The C library keeps it otherwise, and workers need it meanwhile."""

import sys
from contextlib import suppress


def give_back() -> None:
    """It changes no setting, and does nothing where the C library is not glibc."""
    if sys.platform == "linux":
        with suppress(ImportError, AttributeError):
            import ctypes

            ctypes.CDLL(None).malloc_trim(0)
