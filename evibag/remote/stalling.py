"""Ending a transfer that stands still, however long one that moves may take."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evibag.cas.base.errors import EvibagError


@contextmanager
def ended_if_stalled(
    measure: Callable[[], object], seconds: float, abort: Callable[[], None], failure: EvibagError
) -> Iterator[None]:
    """If `measure()` stays the same for `seconds`, call `abort`, which must make the block raise. Raise `failure`."""
    finished, stalled = threading.Event(), threading.Event()

    def watch() -> None:
        last, since = measure(), time.monotonic()
        while not finished.wait(seconds / 20):
            if (now := measure()) != last:
                last, since = now, time.monotonic()
            elif time.monotonic() - since >= seconds:
                stalled.set()
                abort()
                return

    watcher = threading.Thread(target=watch, name="evibag-stall")
    watcher.start()
    try:
        yield
    except BaseException:
        if stalled.is_set():
            raise failure from None
        raise
    finally:
        finished.set()
        watcher.join()
