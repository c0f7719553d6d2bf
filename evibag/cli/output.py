"""Printing. Results go to stdout, in words or as JSON; progress and errors go to stderr."""

from __future__ import annotations

import codecs
import json
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click

from evibag.cas.base.arguments import Url
from evibag.cas.base.errors import EvibagError, error_lines, exit_code_of, shown, unforeseen
from evibag.cas.base.streams import Progress, silent

_NOT_PLAIN = re.compile(r"[^\t\n -~]+")
_SECONDS_BEFORE_BAR = 0.4
_SECONDS_PER_REFRESH = 0.1


def emit(as_json: bool, value: object, lines: Iterable[str]) -> None:
    """Print a result as JSON or in words. Paths in `value` are written as text."""
    click.echo(json.dumps(value, default=str) if as_json else "\n".join(lines))


def report_failure(error: EvibagError, about: str | None = None) -> None:
    """Print an error to stderr. `about` names the input that failed, if there were several."""
    click.echo("\n".join(error_lines(error, about)), err=True)


class Report(NamedTuple):
    """What a command prints about one bundle."""

    value: dict[str, object]
    """For `--json`."""
    alone: Iterable[str]
    """The lines for a bundle that is the only one."""
    among_many: str
    """The text for one of several bundles."""


def report_each(
    bundles: Sequence[Path | Url],
    work: Callable[[Path | Url, Progress], Report],
    as_json: bool,
    summary: Callable[[int], str],
    identify: Callable[[Path | Url], dict[str, object]],
) -> int:
    """Do `work` on each bundle, print its report, and return the exit code. One bad bundle does not stop the rest.

    After several bundles comes the line `summary(failures)`. `identify` gives the JSON keys that name a failed one.
    """
    results, errors = [], []
    for bundle in bundles:
        try:
            with progress() as shows:
                report = work(bundle, shows)
        except Exception as caught:
            if len(bundles) == 1:
                raise
            errors.append(error := caught if isinstance(caught, EvibagError) else unforeseen(caught))
            report_failure(error, about=shown(bundle))
            report = Report(identify(bundle) | {"error": error.as_json()}, (), f"Failed {shown(bundle)} [{error.code}]")
        if len(bundles) == 1:
            emit(as_json, report.value, report.alone)
            return 0
        results.append(report.value)
        if not as_json:
            click.echo(report.among_many)
    emit(as_json, {"results": results}, [summary(len(errors))])
    return exit_code_of(errors)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Lay out rows under their headings, wrapping cells to the width of a terminal."""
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
    """Yield a progress callback. It draws a bar on a terminal's stderr once the work has taken a moment."""
    if not sys.stderr.isatty():
        yield silent
        return
    due, bar, shown_label = time.monotonic() + _SECONDS_BEFORE_BAR, None, ""

    def show(label: str, done: int, total: int | None) -> None:
        nonlocal due, bar, shown_label
        # A label without an amount announces a wait in which nothing more will be reported.
        if ended or (time.monotonic() < due and (done or total)):
            return
        bar = bar or held.enter_context(_bar())
        if label != shown_label:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(shown_label := label, total=total, amount="")
        bar.update(bar.task_ids[0], completed=done, total=total, amount=_amount(label, done, total), refresh=True)
        due = time.monotonic() + _SECONDS_PER_REFRESH

    ended = False
    with ExitStack() as held:
        yield show
    ended = True


def _amount(label: str, done: int, total: int | None) -> str:
    """Word how much is done: a count of runs or files, or else of bytes."""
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


def _escaped(match: re.Match[str]) -> str:
    """Escape the unprintable characters in a match. They include all control codes, and the marks that reorder text."""
    text = match[0]
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_text(chunks: Iterable[bytes]) -> Iterator[str]:
    """Decode chunks as UTF-8 for a terminal, escaping anything that is not printable text."""
    return (_NOT_PLAIN.sub(_escaped, text) for text in codecs.iterdecode(chunks, "utf-8", "backslashreplace"))


def write_captured(chunks: Iterable[bytes]) -> None:
    """Write a file's bytes to stdout: exactly to a pipe or a file, and escaped to a terminal."""
    if sys.stdout.isatty():
        sys.stdout.writelines(as_text(chunks))
    else:
        sys.stdout.buffer.writelines(chunks)
    sys.stdout.flush()
