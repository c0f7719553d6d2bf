"""`evibag verify` and `unpack`, which check a whole bundle, and `ls` and `cat`, which check only what they read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

import evibag
from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.report.words import size_in_words, verified_json, verified_lines, why_not_included
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verify_command import verify_each
from evibag.cas.base.digest import hex_of
from evibag.cas.base.errors import exit_code_of, first_few, printable, shown
from evibag.cas.base.strict_json import Json
from evibag.cli import options
from evibag.cli.output import emit, progress, report_failure, write_captured

if TYPE_CHECKING:
    from evibag.bundle.reader.inspection import ListedFile


@click.command()
@options.bundles
@options.trust
@click.option(
    "--trust-source", multiple=True, type=options.PATH, metavar="KEY.pub", help="Also check the run's own attestation."
)
@click.option("--deep", is_flag=True, help="Also check each document against the schemas in the bundle.")
@options.as_json
def verify(bundles: tuple[Path, ...], trust: Trust, trust_source: tuple[Path, ...], deep: bool, as_json: bool) -> int:
    """Check every byte of a bundle or a study: a tar, a compressed tar, a folder, or - for stdin.

    \b
      evibag verify trial-7.tar --trust sender.pub
      evibag verify trial-7.tar --pin sha256:... --trust-source lab.pub --deep
      evibag verify bundles/*.tar --trust sender.pub
    """
    return verify_each(bundles, trust, trust_source, deep=deep, as_json=as_json, progress=progress)


@click.command()
@options.bundle
@click.argument("destination", type=options.PATH, metavar="DEST")
@options.trust
@options.as_json
def unpack(bundle: Path, destination: Path, trust: Trust, as_json: bool) -> None:
    """Verify a bundle or a study, and then unpack it into the new folder DEST.

    \b
      evibag unpack trial-7.tar trial-7 --trust sender.pub
    """
    with progress() as shows:
        verified = evibag.unpack(bundle, destination, trust, progress=shows)
    lines = [
        *verified_lines(shown(bundle), verified),
        f"Unpacked into {shown(destination)}. Start with data/README.md.",
    ]
    emit(as_json, verified_json(str(bundle), verified) | {"destination": destination}, lines)


_RUN_KEYS = ("label", "state", "run_id", "status", "outcome", "root")

_run = click.option("--run", "label", metavar="LABEL", help="Look in this run of a study.")


def _say_what_was_checked(trust: Trust) -> None:
    root = "the root, which nothing authenticates" if trust.unauthenticated else "the trusted root"
    click.echo(f"What was read matches {root}. The rest was not checked: `evibag verify` does that.", err=True)


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Align rows in columns. Unlike `output.table` it never wraps a row, and is quick for 200,000 of them."""
    widths = [min(max(map(len, column)), 48) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _run_lines(runs: Iterable[RunRow]) -> Iterator[str]:
    rows = [("label", "state", "status", "outcome", "root", "run ID")]
    for run in runs:
        said = printable(run.run_id or "-") if run.root else f"({why_not_included(run)})"
        root = hex_of(run.root)[:12] if run.root else "-"
        rows.append((printable(run.label), run.state, run.status or "-", run.outcome or "-", root, said))
    return _columns(rows)


def _file_lines(files: Iterable[ListedFile]) -> Iterator[str]:
    rows = [("digest", "size", "class", "name")]
    for file in sorted(files, key=lambda file: (not file.names, file.names[:1] or [file.path or ""])):
        notes = first_few([f"{kind} {shown(name)}" for kind, name in file.ids], 3)
        notes += first_few([f"also {shown(name)}" for name in file.names[1:]], 3)
        if file.path is None:
            notes.insert(0, "left out")
        name = printable(file.names[0]) if file.names else file.path or "-"
        said = f"{name}  ({', '.join(notes)})" if notes else name
        rows.append((hex_of(file.digest)[:12], f"{size_in_words(file.size):>10}", file.file_class or "-", said))
    return _columns(rows)


def _files_json(files: Sequence[ListedFile]) -> dict[str, Json]:
    def described(file: ListedFile) -> dict[str, Json]:
        return {"names": file.names, "class": file.file_class, "digest": file.digest, "size": file.size}

    return {
        "files": [{"path": file.path} | described(file) for file in files if file.path],
        "omitted": [described(file) for file in files if not file.path],
        "ids": [{"kind": kind, "id": name, "path": file.path} for file in files for kind, name in file.ids],
    }


@click.command()
@options.bundles
@options.trust
@_run
@options.as_json
def ls(bundles: tuple[Path, ...], trust: Trust, label: str | None, as_json: bool) -> int:
    """List a run's files by their own names, or the runs of a study or of several bundles.

    \b
      evibag ls trial-7.tar --trust sender.pub
      evibag ls study.tar --trust sender.pub --run high-tide/1
    """
    listing = evibag.ls(bundles, trust, run=label)
    for path, error in listing.failed.items():
        report_failure(error, about=shown(path))
    if listing.files is None:
        runs = [{key: getattr(run, key) for key in _RUN_KEYS} for run in listing.runs or ()]
        failed = [{"path": path, "error": error.as_json()} for path, error in listing.failed.items()]
        emit(as_json, {"runs": runs, "failed": failed}, _run_lines(listing.runs or ()))
    elif as_json:
        emit(True, _files_json(listing.files), ())
    else:
        click.echo("\n".join(_file_lines(listing.files)))
    if not listing.failed:
        _say_what_was_checked(trust)
    return exit_code_of(listing.failed.values())


@click.command()
@options.bundle
@click.argument("name")
@options.trust
@_run
def cat(bundle: Path, name: str, trust: Trust, label: str | None) -> None:
    """Write one file of a bundle to stdout, after checking it.

    NAME is its path in the run or in the bundle, its digest or the start of that, or a document's ID. A record's ID
    gives its content. On a terminal, anything that is not plain text is escaped.

    \b
      evibag cat trial-7.tar mcp-side/ocsf.jsonl --trust sender.pub
      evibag cat study.tar record-0000 --trust sender.pub --run high-tide/1
    """
    write_captured(evibag.cat(bundle, name, trust, run=label))
    _say_what_was_checked(trust)


COMMANDS = (verify, unpack, ls, cat)
