"""Results go to stdout; progress and diagnostics go to stderr.

Captured bytes on standard output: exact in a pipe or a file, and never a control code on a terminal.
"""

from __future__ import annotations

import codecs
import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from evibag.cas.base.errors import EvibagError, error_lines
from evibag.cas.base.streams import Progress, silent

_QUIET_FOR = 0.4
_REFRESH_EVERY = 0.1


def emit(as_json: bool, value: object, lines: Iterable[str]) -> None:
    """Print a result as JSON or in words. Paths in `value` are written as text."""
    click.echo(json.dumps(value, default=str) if as_json else "\n".join(lines))


def report_failure(error: EvibagError, as_json: bool = False, about: str | None = None) -> int:
    click.echo("\n".join(error_lines(error, about)), err=True)
    if as_json:
        emit(True, {"error": error.as_json()}, ())
    return error.exit_code


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    from rich.console import Console
    from rich.table import Table

    grid = Table(*headings, box=None, pad_edge=False, header_style=None)
    for row in rows:
        grid.add_row(*row)
    console = Console(
        markup=False, highlight=False, emoji=False, color_system=None, width=None if sys.stdout.isatty() else 400
    )
    with console.capture() as captured:
        console.print(grid)
    return [line.rstrip() for line in captured.get().splitlines()]


@contextmanager
def progress() -> Iterator[Progress]:
    """A progress bar on a terminal's stderr, once the work has gone on long enough to need one."""
    if not sys.stderr.isatty():
        yield silent
        return
    due, bar, shown_label = time.monotonic() + _QUIET_FOR, None, ""

    def show(label: str, done: int, total: int | None) -> None:
        nonlocal due, bar, shown_label
        # A label without an amount announces a wait in which nothing more will be reported.
        if time.monotonic() < due and (done or total):
            return
        bar = bar or held.enter_context(_bar())
        if label != shown_label:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(shown_label := label, total=total, amount="")
        bar.update(bar.task_ids[0], completed=done, amount=_amount(label, done, total), refresh=True)
        due = time.monotonic() + _REFRESH_EVERY

    with ExitStack() as held:
        yield show


def _amount(label: str, done: int, total: int | None) -> str:
    if label.endswith(("runs", "files")):
        return f"{done:,} of {total:,}"
    return f"{done / 2**20:,.0f} MiB" if done else ""


def _bar() -> Any:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[amount]}"),
    )
    # No refresh thread, so that a worker can still be forked.
    return progress.Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )


_NOT_PLAIN = re.compile(r"[^\t\n -~]+")


def _escaped(match: re.Match[str]) -> str:
    """Controls, C1 and the marks that reorder text are all among what is not printable."""
    text = match[0]
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_text(chunks: Iterable[bytes]) -> Iterator[str]:
    """A character may be split between chunks."""
    return (_NOT_PLAIN.sub(_escaped, text) for text in codecs.iterdecode(chunks, "utf-8", "backslashreplace"))


def write_captured(chunks: Iterable[bytes]) -> None:
    if sys.stdout.isatty():
        sys.stdout.writelines(as_text(chunks))
    else:
        sys.stdout.buffer.writelines(chunks)
    sys.stdout.flush()
