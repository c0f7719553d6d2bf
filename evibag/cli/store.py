"""`evibag store` and `evibag stage`: looking into the store, trimming it, and running a recorded stage again."""

from __future__ import annotations

import re
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import click

from evibag.bundle.report.words import counted, size_in_words
from evibag.cas import gc, results
from evibag.cas.base.errors import CasCode, Exit, shown
from evibag.cas.gc import Removed
from evibag.cas.settings import parse_size, store_cap, store_path
from evibag.cas.store import Store, open_store
from evibag.cli import options
from evibag.cli.output import emit, progress, table, write_captured
from evibag.pipeline import forgetting
from evibag.pipeline.debugging import contents_of, find, rerun, usage
from evibag.pipeline.stage_keys import differences, in_words

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _opened(store: Path | None) -> AbstractContextManager[Store]:
    return open_store(store_path(store))


def _local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def _parse_age(text: str) -> float:
    """Return the seconds in an age such as `90m` or `30 days`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(s|m|h|d|w)(?:ec(?:ond)?|in(?:ute)?|our|ay|eek)?s?", text.strip().lower())
    if match is None:
        raise CasCode.USAGE(f"{shown(text)} is not an age.", "Write it like 90m, 12h, 30d or 2w.")
    return float(match[1]) * _SECONDS[match[2]]


def _report_removed(removed: Removed, what: str, as_json: bool) -> None:
    gone, kept = size_in_words(removed.size), size_in_words(removed.kept_size)
    emit(as_json, vars(removed), [f"Removed {counted(removed.files, what)} ({gone}). The store holds {kept}."])


@click.group()
def store() -> None:
    """Look after the store, a private cache that is always safe to delete."""


@store.command()
@click.option("--objects", is_flag=True, help="List the objects, not the runs.")
@options.store
@options.as_json
def ls(objects: bool, store: Path | None, as_json: bool) -> None:
    """List the runs whose content is in the store, by the digest of their seal."""
    with _opened(store) as held:
        total, rows = usage(held, by_run=not objects)
    what = "object" if objects else "run"
    cells = (
        [row.digest, size_in_words(row.size), _local_time(row.used), shown(row.run_id) if row.run_id else ""]
        for row in rows
    )
    lines = table((what, "size", "last used", "" if objects else "ID"), cells) if rows else []
    value = {f"{what}s": [row._asdict() for row in rows], "size": total, "cap": store_cap()}
    emit(as_json, value, [*lines, f"The store holds {size_in_words(total)}; its cap is {size_in_words(store_cap())}."])


@store.command()
@click.argument("digest")
@options.store
def cat(digest: str, store: Path | None) -> None:
    """Write an object to stdout, after checking it. DIGEST may be a unique prefix.

    On a terminal, anything that is not plain text is escaped.
    """
    with _opened(store) as held:
        write_captured(contents_of(held, digest))


@store.command()
@options.store
@options.as_json
def check(store: Path | None, as_json: bool) -> None:
    """Check every object and record, and drop the damaged ones. The next export rebuilds them."""
    with _opened(store) as held, progress() as shows:
        removed = gc.check(held, shows)
    _report_removed(removed, "damaged file", as_json)


@store.command("gc")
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
    if everything:
        max_size, older_than = "0", "0s"
    size = parse_size(max_size) if max_size else store_cap()
    age = _parse_age(older_than) if older_than else None
    with _opened(store) as held:
        removed = forgetting.forget(held, forget) if forget else gc.trim(held, max_size=size, max_age=age)
    _report_removed(removed, "file", as_json)
    if forget and not removed.files:
        click.echo("This store held nothing of that run.", err=True)


@click.group()
def stage() -> None:
    """Look at the stages that have run, or run one alone."""


@stage.command("list")
@click.argument("name", required=False)
@options.store
@options.as_json
def list_stages(name: str | None, store: Path | None, as_json: bool) -> None:
    """List the recorded stages, or those whose name holds NAME, the latest first."""
    with _opened(store) as held:
        rows: list[dict[str, Any]] = [
            {
                "name": found.parts.name,
                "key": found.parts.key,
                "run": found.origin[0],
                "seconds": found.seconds,
                "used": results.last_used(held, found.parts.key),
            }
            for found in results.latest_first(held)
            if (name or "") in found.parts.name
        ]
    cells = (
        [row["name"], row["key"][:12], row["run"][:19], f"{row['seconds']:.2f}", _local_time(row["used"])]
        for row in rows
    )
    lines = table(("stage", "key", "run", "seconds", "last used"), cells) if rows else ["Nothing is recorded."]
    emit(as_json, {"stages": rows}, lines)


@stage.command()
@click.argument("key")
@options.store
@options.as_json
def show(key: str, store: Path | None, as_json: bool) -> None:
    """Show a record's parameters, inputs, outputs and timing. KEY may be a prefix, or a stage's name.

    \b
      evibag stage show 3f9c
      evibag store cat DIGEST      # any input or output that it lists
    """
    with _opened(store) as held:
        found = find(held, key)
    parts = found.parts
    lines = [f"{parts.name} {parts.key}", f"  took {found.seconds:.2f} s, for the run {found.origin[0]}"]
    for title, values in (
        ("Parameters", in_words(parts.parameters)),
        ("Libraries", parts.libraries),
        ("Inputs", parts.inputs),
        ("Outputs", found.outputs),
    ):
        if values:
            lines += [title, *(f"  {name:<44} {value}" for name, value in values.items())]
    lines.append(f"Code: {len(parts.code)} files and folders; --json lists them.")
    outcome = {"outputs": found.outputs, "run": found.origin[0], "seconds": found.seconds}
    emit(as_json, {"key": parts.key, **parts.as_json(), **outcome}, lines)


@stage.command()
@click.argument("name")
@click.argument("key", required=False)
@click.option("-o", "--output", type=options.PATH, help="Write the outputs to this new folder.")
@options.store
@options.as_json
def run(name: str, key: str | None, output: Path | None, store: Path | None, as_json: bool) -> int:
    """Run one stage alone, in this process, on recorded inputs. The run's folder is not needed.

    Give a stage's name for its latest record, a key or a prefix of one, or both. Exits 1 if the
    outputs differ from the recorded ones.

    \b
      evibag stage run validate
      evibag stage run project:parquet 3f9c -o /tmp/tables
    """
    with _opened(store) as held:
        recorded = find(held, name, key)
        done = rerun(held, recorded, output)
    parts, differing = recorded.parts, recorded.differing(done.outputs)
    changes = differences(parts, done.parts)
    lines = [f"Ran {parts.name} {parts.key[:12]} in {done.seconds:.2f} s"]
    lines += (f"  since the record: {change}" for change in changes)
    for file, digest in done.outputs.items():
        lines.append(f"  {'differs' if file in differing else 'same':<9}{file:<33} {digest}")
    where = f" They are in {shown(output)}." if output else ""
    lines.append(f"The outputs {'differ from' if differing else 'match'} the recorded ones.{where}")
    value = {
        "name": parts.name,
        "key": parts.key,
        "seconds": done.seconds,
        "outputs": done.outputs,
        "changes": changes,
    }
    emit(as_json, value | {"matches": not differing, "differing": differing}, lines)
    return Exit.REFUSED if differing else 0
