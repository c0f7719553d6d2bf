"""One worker process that makes calls in turn. Unlike a pool it starts no thread, so its parent may still fork."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

from evibag.bundle.codes import Code
from evibag.cas.base import parallel
from evibag.cas.base.errors import EvibagError
from evibag.pipeline.pools.driving import caught
from evibag.pipeline.pools.local import process_context, stay_until_dismissed


def _serve(connection: Connection) -> None:
    stay_until_dismissed()
    parallel.tune()
    try:
        while True:
            connection.send(caught(connection.recv()))
    finally:
        os._exit(1)


class Started(NamedTuple):
    done: Callable[[], bool]
    result: Callable[[], Any]


class LoneProcess:
    """On leaving, the process ends at once."""

    def __init__(self) -> None:
        context = process_context()
        self._connection, theirs = context.Pipe()
        with theirs:
            self._process = context.Process(target=_serve, args=(theirs,))
            self._process.start()
        self._started = 0
        self._answers: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()

    def submit(self, call: Callable[[], object]) -> Started:
        number, self._started = self._started, self._started + 1
        with suppress(OSError):  # That it has died shows when the result is asked for.
            self._connection.send(call)
        return Started(partial(self._done, number), partial(self._result, number))

    def _receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            return Code.WORKER_LOST(
                "A worker process died; it may have run out of memory.", "Try --jobs 1, which needs less."
            )

    def _done(self, number: int) -> bool:
        while len(self._answers) <= number and self._connection.poll():
            self._answers.append(self._receive())
        return len(self._answers) > number

    def _result(self, number: int) -> Any:
        while len(self._answers) <= number:
            self._answers.append(self._receive())
        if isinstance(answer := self._answers[number], EvibagError):
            raise answer
        return answer
