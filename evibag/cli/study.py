"""`evibag study` and `evibag deposit`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from evibag.api import depositing
from evibag.api.depositing import Deposited
from evibag.bundle.metadata.envelope import CATALOGUE
from evibag.bundle.report import words
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.errors import first_few, shown
from evibag.cli import options, raes_option
from evibag.cli.export import exported_json, key_facts, request_options, root_facts, source_arguments
from evibag.cli.output import emit, progress
from evibag.pipeline.studies import making
from evibag.pipeline.studies.making import Study


def _lines(done: Study, output: str) -> Iterator[str]:
    included = sum(bool(row.root) for row in done.runs)
    reused = f" ({len(done.cached):,} from the store)" if done.cached else ""
    yield f"Made {shown(done.path)}: {words.counted(included, 'run')}{reused}, {words.size_in_words(done.size)}"
    yield from words.aligned(root_facts(done))
    yield from words.study_lines(done.envelope, done.runs, done.run_limitations)
    if done.envelope.limitations:
        yield from words.limitation_lines(done.envelope.limitations, remedies=True, of_study=True)
    yield from first_few([f"Lacking: {shown(label)} {why}" for label, why in done.why_lacking.items()])
    yield from first_few([f"Passed over {shown(path)}: no sign of a run" for path in done.passed_over], 5)
    yield from raes_option.advice([done], output, done.path != Path(output))


@click.command()
@source_arguments
@click.option("-o", "--output", required=True, type=click.Path(readable=False), help="The study: a new file.")
@raes_option.raes
@options.trust
@click.option("--add", multiple=True, type=options.PATH, help="CITATION.cff, the RAES study, a licence. Repeatable.")
@click.option("--incomplete", is_flag=True, help="Go on without runs that cannot be had, and disclose each.")
@request_options
def study(
    sources: tuple[Path, ...],
    output: str,
    trust: Trust,
    key: Path | None,
    passphrase_file: Path | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Export a whole study to one bundle, with Parquet tables over all its runs.

    A source is a run, a folder of runs, an archive, a bundle, or a study, of which it makes another edition.

    \b
      evibag study runs/ -o study.tar --trust lab.pub --key lab --add CITATION.cff --withheld include
      evibag study study.tar -o public.tar --trust lab.pub --key lab --omit restricted
    """
    passphrase = options.passphrase_for(key, passphrase_file)
    with progress() as shows:
        done = making.study(sources, output, trust, key=key, passphrase=passphrase, progress=shows, **request)
    runs = [
        vars(row)
        | {
            "cached": row.label in done.cached,
            "limitations": [each.as_json() for each in done.run_limitations.get(row.label, ())],
        }
        for row in done.runs
    ]
    emit(as_json, exported_json(done) | {"runs": runs, "passed_over": done.passed_over}, _lines(done, output))


def _deposit_lines(done: Deposited) -> Iterator[str]:
    envelope = done.verified.envelope
    yield f"Wrote {shown(done.path)}: {words.counted(len(done.files), 'file')}. Nothing was uploaded."
    facts = [("root", done.root), *key_facts(done.key_ids), *words.class_facts(envelope)]
    facts += (("added", name) for name in done.about)
    if not done.verified.authenticated:
        facts.append(words.UNAUTHENTICATED_FACT)
    if CATALOGUE not in envelope.projections:
        facts.append(
            ("catalogue", "none; make the study with --add CITATION.cff for a card, Croissant and Zenodo's metadata")
        )
    yield from words.aligned(facts)


@click.command()
@click.argument("bundle", type=options.PATH, metavar="STUDY")
@click.argument("folder", type=options.PATH)
@options.trust
@click.option("--publish", multiple=True, metavar="CLASS", help="A class that is to become public. Repeatable.")
@options.as_json
def deposit(bundle: Path, folder: Path, trust: Trust, publish: tuple[str, ...], as_json: bool) -> None:
    """Write a study to a new, flat FOLDER that suits Zenodo, Hugging Face and a release. Nothing is uploaded.

    \b
      evibag deposit study.tar public/ --trust lab.pub --publish internal --publish undeclared
    """
    with progress() as shows:
        done = depositing.deposit(bundle, folder, trust, publish=publish, progress=shows)
    classes = [total.as_json() for total in done.verified.envelope.classes]
    value = {"path": done.path, "root": done.root, "files": done.files, "about": done.about, "classes": classes}
    emit(as_json, value | {"key_ids": done.key_ids}, _deposit_lines(done))


COMMANDS = (study, deposit)
