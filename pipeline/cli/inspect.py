"""`evibag inspect` and `evibag diff`. Neither authenticates anything, and both say so."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cas.errors import shown
from pipeline.cli import options
from pipeline.cli.output import emit, progress

if TYPE_CHECKING:
    from pipeline.comparing import Difference
    from pipeline.inspection import Check, Inspection
    from stages.bundle.rows import LimitationRow

_NOT_AUTHENTICATED = (
    "Nothing here is authenticated. Before relying on it: evibag verify BUNDLE --trust KEY.pub (or --pin ROOT)."
)
_LISTED = 20


def _check_line(check: Check) -> str:
    counts = ", ".join(
        f"{number:,} {word}" for word, number in (("passed", check.passed), ("failed", check.failed)) if number
    )
    name = " ".join(filter(None, (check.check, check.contract)))
    return f"  {check.status.replace('-', ' '):<9}{name}: {check.reason or counts}"


def _example_line(row: LimitationRow) -> str:
    place = (row.source or row.digest or "")[:19] + (f" at {row.at}" if row.at else "")
    why = " ".join(filter(None, (row.check if row.check != "references" else None, row.reason)))
    return " " * 11 + place + f" ({why})" * bool(why) + f", {row.places:,} places" * (row.places > 1)


def _inspection_lines(name: str, found: Inspection) -> Iterator[str]:
    from stages.bundle import report

    envelope = found.verified.envelope
    yield f"{name}: an intact evidence bundle of {report.counted(envelope.members, 'member')}"
    yield _NOT_AUTHENTICATED
    libraries = ", ".join(f"{library} {release}" for library, release in envelope.libraries.items())
    yield from report.aligned([*report.verified_facts(found.verified), ("made with", libraries)])
    yield "Contents"
    yield from (f"  {held.files:>7,}  {held.role:<24}{report.size_in_words(held.size):>11}" for held in found.holdings)
    yield "Validation, as the exporter reports it"
    yield from (_check_line(check) for check in found.checks if check.passed or check.failed or check.not_run)
    yield "Limitations" if envelope.limitations else "No limitations."
    for limitation in envelope.limitations:
        yield from report.limitation_lines([limitation])[1:]
        yield from (_example_line(row) for row in found.examples[limitation.code] if row.source or row.digest)


@click.command()
@click.argument("bundle", type=options.PATH)
@click.option("--html", type=options.PATH, metavar="FILE", help="Also write a self-contained page to this new file.")
@options.as_json
def inspect(bundle: Path, html: Path | None, as_json: bool) -> None:
    """Show what a bundle holds, what was validated, and its limitations.

    \b
      evibag inspect trial-7.tar
      evibag inspect trial-7.tar --html trial-7.html
    """
    from pipeline import inspection
    from stages.bundle.report import verified_json

    with progress() as shows:
        found = inspection.inspect(bundle, html=html, progress=shows)
    details = {
        "compressed": found.compressed,
        "contents": list(map(vars, found.holdings)),
        "checks": list(map(vars, found.checks)),
        "html": html,
    }
    lines = [*_inspection_lines(shown(bundle), found), *([f"Wrote {shown(html)}"] if html else [])]
    emit(as_json, verified_json(str(bundle), found.verified) | details, lines)


def _difference_lines(found: Difference) -> Iterator[str]:
    yield f"Same root: {found.roots[0]}" if found.roots[0] == found.roots[1] else "A  {}\nB  {}".format(*found.roots)
    for title, changes in (
        ("Source", found.source),
        ("Projections", found.projections),
        ("Library releases", found.libraries),
        ("Limitations", found.limitations),
        ("Signatures, by the key ID that each claims", found.signatures),
    ):
        yield from [title] * bool(changes)
        for name, (a, b) in changes.items():
            yield (
                f"  {name}: only in {'A' if a else 'B'}"
                if a is True or b is True
                else f"  {name}: {a or 'none'} → {b or 'none'}"
            )
    members = found.members
    for title, listed in (
        ("only in A", members.removed),
        ("only in B", members.added),
        ("with other bytes", members.changed),
        ("with another row", members.relabelled),
    ):
        yield from [f"Members {title}"] * bool(listed)
        yield from (f"  {path}" for path in listed[:_LISTED])
        yield from [f"  and {len(listed) - _LISTED:,} more; --json lists all"] * (len(listed) > _LISTED)
    yield "No differences. " * found.identical + "Neither bundle was authenticated."


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.as_json
def diff(a: Path, b: Path, as_json: bool) -> None:
    """Show how two bundles differ: members, projections, limitations, signatures and library releases.

    \b
      evibag diff trial-7.tar with-tables.tar
    """
    from pipeline import comparing

    with progress() as shows:
        found = comparing.diff(a, b, progress=shows)
    emit(
        as_json, vars(found) | {"members": vars(found.members), "identical": found.identical}, _difference_lines(found)
    )


COMMANDS = (inspect, diff)
