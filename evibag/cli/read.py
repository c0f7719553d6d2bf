"""The commands that read a finished bundle.

`verify` and `unpack` check all of it, and `ls` and `cat` only what they read. `inspect` authenticates nothing, nor
does `diff` without a trust input, and they say so.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import evibag
from evibag.bundle import paths
from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.limitations import LimitationCount
from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.report import words
from evibag.bundle.report.history import history_json, history_lines
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verify_command import verify_each
from evibag.cas.base.arguments import Url
from evibag.cas.base.digest import hex_of
from evibag.cas.base.errors import CasCode, exit_code_of, first_few, printable, shown
from evibag.cas.base.streams import Progress
from evibag.cas.base.strict_json import Json
from evibag.cli import options
from evibag.cli.output import Report, emit, progress, report_each, report_failure, write_captured

if TYPE_CHECKING:
    from evibag.bundle.comparing import Difference
    from evibag.bundle.reader.inspection import Check, Inspection, ListedFile


@click.command()
@options.bundles
@options.trust
@click.option(
    "--trust-source", multiple=True, type=options.PATH, metavar="KEY.pub", help="Also check the run's own attestation."
)
@click.option("--deep", is_flag=True, help="Also check each document against the schemas in the bundle.")
@click.option(
    "--follows",
    type=options.BUNDLE,
    metavar="STUDY",
    help="Also prove a study's history against the version before it.",
)
@click.option("--signers", type=click.IntRange(1), metavar="N", help="Require signatures by N different trusted keys.")
@click.option("--strict", is_flag=True, help="Exit 5 if the bundle, or a run of a study, has a limitation.")
@options.allow
@options.as_json
def verify(bundles: tuple[Path | Url, ...], trust: Trust, trust_source: tuple[Path, ...], **flags: Any) -> int:
    """Check every byte of a bundle or a study: a tar, a compressed tar, a folder, a URL, or - for stdin.

    \b
      evibag verify trial-7.tar --trust sender.pub
      evibag verify trial-7.tar --pin sha256:... --trust-source lab.pub --deep
      evibag verify study-1.1.tar --trust sender.pub --follows study-1.0.tar
      evibag verify study.tar --trust me.pub --trust coauthor.pub --signers 2 --strict
      evibag verify bundles/*.tar --trust sender.pub
    """
    return verify_each(bundles, trust, trust_source, progress=progress, **flags)


@click.command()
@options.bundle
@click.argument("destination", type=options.PATH, metavar="DEST")
@options.trust
@options.as_json
def unpack(bundle: Path | Url, destination: Path, trust: Trust, as_json: bool) -> None:
    """Verify a bundle or a study, and then unpack it into the new folder DEST.

    \b
      evibag unpack trial-7.tar trial-7 --trust sender.pub
    """
    with progress() as shows:
        verified = evibag.unpack(bundle, destination, trust, progress=shows)
    lines = [
        *words.verified_lines(shown(bundle), verified),
        f"Unpacked into {shown(destination)}. Start with data/README.md.",
    ]
    emit(as_json, words.verified_json(str(bundle), verified) | {"destination": destination}, lines)


_RUN_KEYS = ("label", "state", "run_id", "status", "outcome", "root", "note")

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
        said = printable(run.run_id or "-") if run.root else f"({words.why_not_included(run)})"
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
        rows.append((hex_of(file.digest)[:12], f"{words.size_in_words(file.size):>10}", file.file_class or "-", said))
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
def ls(bundles: tuple[Path | Url, ...], trust: Trust, label: str | None, as_json: bool) -> int:
    """List a run's files by their own names, or the runs of a study or of several bundles.

    \b
      evibag ls trial-7.tar --trust sender.pub
      evibag ls study.tar --trust sender.pub --run high-tide/1
    """
    with progress() as shows:
        listing = evibag.ls(bundles, trust, run=label, progress=shows)
    for path, error in listing.failed.items():
        report_failure(error, about=shown(path))
    if listing.files is None:
        rows = listing.runs or ()
        runs = [{key: getattr(run, key) for key in _RUN_KEYS} for run in rows]
        failed = [{"path": path, "error": error.as_json()} for path, error in listing.failed.items()]
        # The table already has the reason for each withdrawal, which is all the history of a first version.
        history = history_lines(rows, listing.previous) if listing.previous else []
        value = {"runs": runs, "failed": failed, **history_json(rows, listing.previous)}
        emit(as_json, value, [*_run_lines(rows), *history])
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
def cat(bundle: Path | Url, name: str, trust: Trust, label: str | None) -> None:
    """Write one file of a bundle to stdout, after checking it.

    NAME is its path in the run or in the bundle, its digest or the start of that, or a document's ID. A record's ID
    gives its content. On a terminal, anything that is not plain text is escaped.

    \b
      evibag cat trial-7.tar mcp-side/ocsf.jsonl --trust sender.pub
      evibag cat study.tar record-0000 --trust sender.pub --run high-tide/1
      evibag cat https://example.org/study.tar.zst CITATION.cff --trust sender.pub
    """
    with ExitStack() as bar:
        chunks = evibag.cat(bundle, name, trust, run=label, progress=bar.enter_context(progress()))
        first = next(chunks)
        if sys.stdout.isatty():  # The bar would be drawn over the file.
            bar.close()
        write_captured(chain([first], chunks))
    _say_what_was_checked(trust)


_NOT_AUTHENTICATED = (
    "Nothing here is authenticated. Before relying on it: evibag verify BUNDLE --trust KEY.pub (or --pin ROOT)."
)


def _check_line(check: Check) -> str:
    """Word one validation check: its status, its name, and its counts or why it did not run."""
    unit = {"references": "reference", "json": "file"}.get(check.check, "document")
    outcomes = (("passed", check.passed), ("failed", check.failed))
    counts = ", ".join(f"{words.counted(number, unit)} {word}" for word, number in outcomes if number)
    name = " ".join(filter(None, (check.check, check.contract)))
    return f"  {check.status.replace('-', ' '):<9}{name}: {check.reason or counts}"


def _limitation_lines(limitation: LimitationCount, found: Inspection) -> Iterator[str]:
    """Word one limitation, with its instances and what to do about it."""
    yield words.limitation_line(limitation)
    explanations = found.explanations[limitation.code]
    for each in explanations:
        if each.detail:
            yield f"        - {each.sentence}"
        if found.titles and list(each.referrers) != [each.file]:
            yield from (f"            named in {shown(found.titles[digest])}" for digest in each.referrers)
    if more := limitation.count - len(explanations):
        yield f"        - and {more:,} more, which --all lists"
    if limitation.advice:
        yield f"        {limitation.advice}"


def _inspection_lines(name: str, found: Inspection) -> Iterator[str]:
    envelope = found.verified.envelope
    kind = "study" if envelope.runs else "evidence bundle"
    yield f"{name}: an intact {kind} of {words.counted(envelope.members, 'member')}"
    yield _NOT_AUTHENTICATED
    yield from words.fact_lines(found.verified, ("made with", words.releases_in_words(envelope.libraries)))
    yield "Members, by role"
    yield from (f"  {held.files:>7,}  {held.role:<24}{words.size_in_words(held.size):>11}" for held in found.holdings)
    if checks := [_check_line(check) for check in found.checks if check.passed or check.failed or check.not_run]:
        yield from ("Validation, as the exporter reports it", *checks)
        if idle := len(found.checks) - len(checks):
            yield f"  {'not run':<9}{words.counted(idle, 'other check')}, with nothing to check"
    yield words.limitations_heading(bool(envelope.limitations), found.verified.is_study)
    for limitation in envelope.limitations:
        yield from _limitation_lines(limitation, found)
    if found.html:
        yield f"Wrote {shown(found.html)}"


def _inspection_json(bundle: Path | Url, found: Inspection) -> dict[str, Json]:
    explanations = [
        {"code": code, "sentence": each.sentence, "file": each.file, "referrers": each.referrers, "label": each.label}
        for code, listed in found.explanations.items()
        for each in listed
    ]
    return words.verified_json(str(bundle), found.verified) | {
        "compressed": found.compressed,
        "contents": list(map(vars, found.holdings)),
        "checks": list(map(vars, found.checks)),
        "explanations": explanations,
        "html": found.html,
    }


@click.command()
@options.bundles
@click.option("--html", metavar="FILE", help="Also write a self-contained page to this new file, or into this folder.")
@click.option("--run", "label", metavar="LABEL", help="Describe this run of a study.")
@click.option("--all", "every", is_flag=True, help="List every limitation, and every file that refers to a gap.")
@options.as_json
def inspect(bundles: tuple[Path | Url, ...], html: str | None, label: str | None, every: bool, as_json: bool) -> int:
    """Show what a bundle or a study holds, what was validated, and its limitations.

    \b
      evibag inspect trial-7.tar
      evibag inspect trial-7.tar --html trial-7.html
      evibag inspect bundles/*.tar --html pages/
    """
    if len(bundles) > 1:
        if label is not None:
            raise CasCode.USAGE("--run goes with one study.")
        if html is not None:
            from evibag.pipeline.output_paths import Output  # It would add a tenth to the start of `verify`.

            html = f"{Output.of(html, many=True).path}/"

    def work(bundle: Path | Url, shows: Progress) -> Report:
        found = evibag.inspect(bundle, html=html, run=label, every=every, progress=shows)
        lines = list(_inspection_lines(shown(bundle) + ("" if label is None else f", run {shown(label)}"), found))
        brief = words.verified_line(shown(bundle), found.verified)
        if found.html:
            brief += f" Wrote {shown(found.html)}"
        return Report(_inspection_json(bundle, found), lines, "\n".join([*lines, ""]) if every else brief)

    return report_each(
        bundles, work, as_json, lambda _: _NOT_AUTHENTICATED, lambda bundle: {"path": str(bundle), "run_id": None}
    )


def _class_in_words(total: ClassTotal | None) -> str | None:
    if total is None:
        return None
    files, size = words.counted(total.files, "file"), words.counted(total.size, "byte")
    return f"{files} shipped ({size}), {total.omitted:,} left out"


def _run_changes(a: RunRow | None, b: RunRow | None) -> Iterator[str]:
    """Word each way in which a run differs between study A and study B."""
    if a is None or b is None:
        yield f"only in {'A' if a else 'B'}"
        return
    if a.label != b.label:
        yield f"labelled {shown(a.label)} in A"
    if a.state != b.state:
        yield f"{a.state} → {b.state}" + ("" if b.root else f" ({words.why_not_included(b)})")
    elif (a.reason, a.note) != (b.reason, b.note):
        yield f"{words.why_not_included(a)} → {words.why_not_included(b)}"
    elif a.root and a.seal == b.seal:
        yield "the same bundle" if a.root == b.root else "the same seal, in another bundle"
    if a.seal != b.seal and (a.state == b.state or (a.seal and b.seal)):
        before, after = map(words.status_in_words, (a, b))
        yield "another seal" + ("" if before == after else f"; {before} → {after}")
    elif a.state == b.state and a.run_id != b.run_id:
        yield f"run ID {shown(a.run_id or 'none')} → {shown(b.run_id or 'none')}"
    if (a.role, a.condition) != (b.role, b.condition):
        yield " → ".join(f"role {shown(r.role or 'none')}, condition {shown(r.condition or 'none')}" for r in (a, b))


def _difference_lines(found: Difference) -> Iterator[str]:
    yield f"Same root: {found.roots[0]}" if found.roots[0] == found.roots[1] else "A  {}\nB  {}".format(*found.roots)
    classes = {name: (_class_in_words(a), _class_in_words(b)) for name, (a, b) in found.classes.items()}
    for title, changes in (
        ("Format", found.format),
        ("Source", found.source),
        ("Classes", classes),
        ("Projections", found.projections),
        ("Library releases", found.libraries),
        ("Limitations", found.limitations),
        ("Signatures, by the key ID that each claims", found.signatures),
    ):
        if changes:
            yield title
        for name, (a, b) in changes.items():
            if a is True or b is True:
                yield f"  {name}: only in {'A' if a else 'B'}"
            else:
                yield f"  {name}: {a or 'none'} → {b or 'none'}"
    if found.runs:
        yield f"Runs that differ: {len(found.runs):,}"
        changed = [f"{shown(label)}: {'; '.join(_run_changes(*pair))}" for label, pair in found.runs.items()]
        yield from (f"  {line}" for line in first_few(changed, 50))
    of_runs = {paths.inner_path(run.root) for pair in found.runs.values() for run in pair if run and run.root}
    members = found.members
    for title, listed in (
        ("only in A", members.removed),
        ("only in B", members.added),
        ("with other bytes", members.changed),
        ("with another row", members.relabelled),
    ):
        if listed := [path for path in listed if path not in of_runs]:
            yield f"Members {title}"
            yield from (f"  {line}" for line in first_few(listed))
    trusted = "Both bundles were authenticated." if found.authenticated else "Neither bundle was authenticated."
    yield f"No differences. {trusted}" if found.identical else trusted


@click.command()
@click.argument("a", type=options.BUNDLE)
@click.argument("b", type=options.BUNDLE)
@options.optional_trust
@click.option("--exit-code", is_flag=True, help="Exit 1 if they differ.")
@options.as_json
def diff(a: Path | Url, b: Path | Url, trust: Trust, exit_code: bool, as_json: bool) -> int:
    """Show how two bundles or studies differ: runs, members, classes, limitations, signatures and releases.

    \b
      evibag diff trial-7.tar with-tables.tar
      evibag diff published.tar rebuilt.tar --trust lab.pub --exit-code

    With a trust input, both must satisfy it. Without one, they are checked for integrity only.
    """
    with progress() as shows:
        found = evibag.diff(a, b, trust, progress=shows)
    details = {
        "members": vars(found.members),
        "classes": {name: [total and total.as_json() for total in pair] for name, pair in found.classes.items()},
        "runs": {label: [run and run.as_json() for run in pair] for label, pair in found.runs.items()},
        "identical": found.identical,
    }
    emit(as_json, vars(found) | details, _difference_lines(found))
    return int(exit_code and not found.identical)
