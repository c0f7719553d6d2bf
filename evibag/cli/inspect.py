"""`evibag inspect` and `evibag diff`. Neither authenticates anything, and both say so."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import click

from evibag.api import comparing, inspection
from evibag.api.comparing import Difference
from evibag.bundle.metadata.rows import LimitationRow
from evibag.bundle.reader.summary import Check, Inspection
from evibag.bundle.report import words as report
from evibag.bundle.report.words import verified_json
from evibag.cas.base.errors import first_few, shown
from evibag.cli import options
from evibag.cli.output import emit, progress

_NOT_AUTHENTICATED = (
    "Nothing here is authenticated. Before relying on it: evibag verify BUNDLE --trust KEY.pub (or --pin ROOT)."
)


def _check_line(check: Check) -> str:
    counts = ", ".join(
        f"{number:,} {word}" for word, number in (("passed", check.passed), ("failed", check.failed)) if number
    )
    name = " ".join(filter(None, (check.check, check.contract)))
    return f"  {check.status.replace('-', ' '):<9}{name}: {check.reason or counts}"


def _example_line(row: LimitationRow) -> str:
    place = (row.source or row.digest or "")[:19] + (f" at {row.at}" if row.at else "")
    why = " ".join(filter(None, (row.check if row.check != "references" else None, row.reason)))
    return " " * 11 + place + (f" ({why})" if why else "") + (f", {row.places:,} places" if row.places > 1 else "")


def _inspection_lines(name: str, found: Inspection) -> Iterator[str]:

    envelope = found.verified.envelope
    yield f"{name}: an intact evidence bundle of {report.counted(envelope.members, 'member')}"
    yield _NOT_AUTHENTICATED
    libraries = ", ".join(f"{library} {release}" for library, release in envelope.libraries.items())
    yield from report.fact_lines(found.verified, ("made with", libraries))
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
        if changes:
            yield title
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
        if listed:
            yield f"Members {title}"
            yield from (f"  {line}" for line in first_few(listed))
    yield ("No differences. " if found.identical else "") + "Neither bundle was authenticated."


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.as_json
def diff(a: Path, b: Path, as_json: bool) -> None:
    """Show how two bundles differ: members, projections, limitations, signatures and library releases.

    \b
      evibag diff trial-7.tar with-tables.tar
    """

    with progress() as shows:
        found = comparing.diff(a, b, progress=shows)
    emit(
        as_json, vars(found) | {"members": vars(found.members), "identical": found.identical}, _difference_lines(found)
    )


COMMANDS = (inspect, diff)
