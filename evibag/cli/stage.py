"""`evibag stage list`, `show` and `run`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from evibag.api.debugging import find, rerun
from evibag.cas import results
from evibag.cas.base.errors import Exit, shown
from evibag.cli import options
from evibag.cli.output import emit, table
from evibag.cli.store import opened, when
from evibag.pipeline.stage_keys import in_words


@click.group()
def stage() -> None:
    """Look at the stages that have run, or run one alone."""


@stage.command("list")
@click.argument("name", required=False)
@options.store
@options.as_json
def list_stages(name: str | None, store: Path | None, as_json: bool) -> None:
    """List the recorded stages, or those whose name holds NAME, the latest first."""
    with opened(store) as held:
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
        [row["name"], row["key"][:12], row["run"][:19], f"{row['seconds']:.2f}", when(row["used"])] for row in rows
    )
    emit(
        as_json,
        {"stages": rows},
        table(("stage", "key", "run", "seconds", "last used"), cells) if rows else ["Nothing is recorded."],
    )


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
    with opened(store) as held:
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
    lines.append(f"Code: {len(parts.code)} files; --json lists them.")
    emit(
        as_json,
        {
            "key": parts.key,
            **parts.as_json(),
            "outputs": found.outputs,
            "run": found.origin[0],
            "seconds": found.seconds,
        },
        lines,
    )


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
    with opened(store) as held:
        done = rerun(held, find(held, name, key), output)
    parts, differing = done.recorded.parts, done.differing
    lines = [
        f"Ran {parts.name} {parts.key[:12]} in {done.seconds:.2f} s",
        *(f"  since the record: {change}" for change in done.changes),
    ]
    lines += [
        f"  {'differs' if file in differing else 'same':<9}{file:<33} {digest}" for file, digest in done.outputs.items()
    ]
    lines.append(
        f"The outputs {'differ from' if differing else 'match'} the recorded ones."
        + (f" They are in {shown(output)}." if output else "")
    )
    value = {
        "name": parts.name,
        "key": parts.key,
        "seconds": done.seconds,
        "outputs": done.outputs,
        "changes": done.changes,
    }
    emit(as_json, value | {"matches": not differing, "differing": differing}, lines)
    return Exit.REFUSED if differing else 0


COMMANDS = (stage,)
