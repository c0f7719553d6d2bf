"""`evibag store ls`, `cat`, `check` and `gc`."""

from __future__ import annotations

import re
import time
from contextlib import AbstractContextManager
from pathlib import Path

import click

from evibag.api import forgetting
from evibag.api.store_lookup import contents_of, usage
from evibag.api.store_settings import parse_size, store_cap, store_path
from evibag.bundle.report.words import counted, size_in_words
from evibag.cas import gc
from evibag.cas.base.errors import CasCode, shown
from evibag.cas.gc import Removed
from evibag.cas.store import Store, open_store
from evibag.cli import options
from evibag.cli.output import emit, progress, table
from evibag.cli.terminal import write_captured

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def opened(store: Path | None) -> AbstractContextManager[Store]:
    return open_store(store_path(store))


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def _parse_age(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(s|m|h|d|w)(?:ec(?:ond)?|in(?:ute)?|our|ay|eek)?s?", text.strip().lower())
    if match is None:
        raise CasCode.USAGE(f"{shown(text)} is not an age.", "Write it like 90m, 12h, 30d or 2w.")
    return float(match[1]) * _SECONDS[match[2]]


def _report(removed: Removed, what: str, as_json: bool) -> None:
    gone, kept = size_in_words(removed.size), size_in_words(removed.kept_size)
    emit(as_json, vars(removed), [f"Removed {counted(removed.files, what)} ({gone}). The store holds {kept}."])


@click.group("store")
def store_group() -> None:
    """Look after the store, a private cache that is always safe to delete."""


@store_group.command()
@click.option("--objects", is_flag=True, help="List the objects, not the runs.")
@options.store
@options.as_json
def ls(objects: bool, store: Path | None, as_json: bool) -> None:
    """List the runs whose content is in the store, by the digest of their seal."""
    with opened(store) as held:
        total, rows = usage(held, by_run=not objects)
    what = "object" if objects else "run"
    cells = (
        [row.digest, size_in_words(row.size), when(row.used), shown(row.run_id) if row.run_id else ""] for row in rows
    )
    lines = table((what, "size", "last used", "" if objects else "ID"), cells) if rows else []
    value = {f"{what}s": [row._asdict() for row in rows], "size": total, "cap": store_cap()}
    emit(as_json, value, [*lines, f"The store holds {size_in_words(total)}; its cap is {size_in_words(store_cap())}."])


@store_group.command()
@click.argument("digest")
@options.store
def cat(digest: str, store: Path | None) -> None:
    """Write an object to stdout, after checking it. DIGEST may be a unique prefix.

    On a terminal, anything that is not plain text is escaped.
    """
    with opened(store) as held:
        write_captured(contents_of(held, digest))


@store_group.command()
@options.store
@options.as_json
def check(store: Path | None, as_json: bool) -> None:
    """Check every object and record, and drop the damaged ones. The next export rebuilds them."""
    with opened(store) as held, progress() as shows:
        removed = gc.check(held, shows)
    _report(removed, "damaged file", as_json)


@store_group.command("gc")
@click.option("--older-than", metavar="AGE", help="Remove what has been unused for this long, such as 30d.")
@click.option("--max-size", metavar="SIZE", help="Remove the least recently used down to this size, such as 5GiB.")
@click.option(
    "--forget",
    metavar="RUN",
    multiple=True,
    help="Remove all of a run's content. Give its folder, a folder of runs, a bundle or a digest. Repeatable.",
)
@click.option("--all", "everything", is_flag=True, help="Remove everything that is not in use.")
@options.store
@options.as_json
def collect(
    older_than: str | None,
    max_size: str | None,
    forget: tuple[str, ...],
    everything: bool,
    store: Path | None,
    as_json: bool,
) -> None:
    """Make the store smaller. With no option, trim it to its cap. It is safe beside a running export.

    \b
      evibag store gc --older-than 30d --max-size 5GiB
      evibag store gc --forget runs/trial-7
    """
    if forget and (older_than or max_size or everything):
        raise CasCode.USAGE("--forget goes alone.")
    age: float | None
    if everything:
        size, age = 0, 0
    else:
        size = parse_size(max_size) if max_size else store_cap()
        age = _parse_age(older_than) if older_than else None
    with opened(store) as held:
        removed = forgetting.forget(held, forget) if forget else gc.trim(held, max_size=size, max_age=age)
    _report(removed, "file", as_json)
    if forget and not removed.files:
        click.echo("This store held nothing of that run.", err=True)


COMMANDS = (store_group,)
