"""`evibag export`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.metadata.limitations import BY_CODE, GRAVE, count_of
from evibag.bundle.report import words
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import names_folder
from evibag.cas.base.errors import exit_code_of, first_few, printable, shown
from evibag.cas.base.parallel import one_core
from evibag.cli import options, raes_option
from evibag.cli.output import emit, progress, report_failure
from evibag.pipeline.executor import StageRun
from evibag.pipeline.export import Exported, Failed, Job, run_job, signer_for
from evibag.pipeline.options import Options
from evibag.pipeline.output_paths import names_bundle
from evibag.sources.discovery import Discovered, discover

if TYPE_CHECKING:
    from evibag.pipeline.batch import Batch

request_options = options.stacked(
    click.option(
        "-p",
        "--projection",
        "projections",
        multiple=True,
        metavar="FORMAT[@VERSION]",
        help="Add jsonl, parquet or ocsf. Repeat it, or use commas.",
    ),
    click.option("--key", type=options.PATH, help="Sign the bundle with this private key."),
    options.passphrase_file,
    click.option(
        "--withheld",
        type=click.Choice(["include", "omit"], False),
        help="What to do with withheld files, which may reveal ground truth.",
    ),
    click.option(
        "--omit",
        multiple=True,
        metavar="CLASS",
        help="Leave out withheld, undeclared, all content, or a sensitivity and all that is stricter. Repeatable.",
    ),
    click.option("--omit-path", multiple=True, metavar="GLOB", help="Leave out these paths of the run. Repeatable."),
    click.option(
        "--compress",
        type=click.Choice(["none", "zstd"], False),
        default="none",
        help="The root is the same either way.",
    ),
    click.option("--strict", is_flag=True, help="Publish nothing, and exit 5, if there is a limitation."),
    click.option("--allow", multiple=True, metavar="CODE", help="A limitation that --strict accepts. Repeatable."),
    click.option(
        "--recheck", is_flag=True, help="Hash the source and run every stage again; fail if an output differs."
    ),
    click.option("--attestation", type=options.PATH, help="The run's attestation, if it is not RUN.dsse.json."),
    click.option(
        "--jobs", type=click.IntRange(1), metavar="N", help="How many processes to use. Default: one for each core."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Export on this Dask scheduler's workers."),
    options.store,
    options.as_json,
)
source_arguments = click.argument("sources", nargs=-1, required=True, type=options.PATH, metavar="SOURCE...")


def stage_lines(stages: Iterable[StageRun]) -> list[str]:
    return [
        "Stages",
        *(
            f"  {run.name:<18}{'cached' if run.cached else 'ran':<7}{run.seconds:6.2f} s  {run.key[:12]}"
            for run in stages
        ),
    ]


def exported_json(result: Exported | Failed) -> dict[str, object]:
    if isinstance(result, Failed):
        return {"source": result.source, "error": result.error.as_json()}
    return {
        "source": result.source,
        "root": result.root,
        "path": result.path,
        "digest": result.digest,
        "size": result.size,
        "signed": result.signed,
        "key_ids": result.key_ids,
        "libraries": result.envelope.libraries,
        "written_with": result.written_with,
        "limitations": [row.as_json() for row in result.limitations],
        "classes": [total.as_json() for total in result.classes],
        "stages": list(map(vars, result.stages)),
    }


def key_ids_in_words(key_ids: Sequence[str]) -> str:
    """An ID is whatever text a signature gives, so it is escaped."""
    return ", ".join(map(printable, key_ids))


def key_facts(key_ids: Sequence[str]) -> words.Facts:
    return [("key IDs", key_ids_in_words(key_ids))] if key_ids else []


def root_facts(done: Exported) -> words.Facts:
    signed = "yes" if done.signed else "no; give the receiver the root, or use `evibag sign`"
    return [("root", done.root), ("signed", signed), *key_facts(done.key_ids)]


def _lines(done: Exported) -> Iterator[str]:
    members = words.counted(done.envelope.members, "member")
    yield f"Exported {shown(done.path)}: {members}, {words.size_in_words(done.size)}"
    facts = [*root_facts(done), ("source", words.account_in_words(done.envelope.account))]
    yield from words.aligned(facts + words.run_facts(done.envelope, done.status))
    yield from stage_lines(done.stages)
    yield from words.limitation_lines(done.limitations, remedies=True)


def _batch_lines(batch: Batch) -> Iterator[str]:
    limitations, classes = Counter[str](), ClassTotals()
    for result in batch.results:
        if isinstance(result, Failed):
            yield f"failed       {shown(result.source)} [{result.error.code}]"
        else:
            limitations.update({row.code: row.count for row in result.limitations})
            yield f"{'signed' if result.signed else 'unsigned':<13}{shown(result.source)} -> {shown(result.path)}"
            if grave := [f"{row.code} ({row.count:,})" for row in result.limitations if row.code in GRAVE]:
                yield f"             {', '.join(grave)}"
            classes.add_all(result.classes)
    yield from (f"passed over  {shown(path)}: no marker and no attestation" for path in batch.passed_over)
    yield from first_few([f"unmatched    the pin {pin}" for pin in batch.unmatched_pins])
    if batch.key_ids:
        yield f"key IDs      {key_ids_in_words(batch.key_ids)}"
    total, failed = len(batch.results), len(batch.failures)
    if done := next((result for result in batch.results if not isinstance(result, Failed)), None):
        yield "Files, in all"
        yield from words.aligned(words.class_facts(replace(done.envelope, classes=classes.totals())))
        yield from words.limitation_lines(
            (count_of(code, limitations[code]) for code in BY_CODE if code in limitations), remedies=True
        )
    yield f"Exported {total - failed:,} of {words.counted(total, 'run')}; {failed:,} failed."


def _only_run(discovered: Discovered, sources: tuple[Path, ...], output: str) -> Path | None:
    """The source if it is one run. Or a folder's only run, if `output` names a bundle and nothing is passed over."""
    if len(sources) > 1 or len(discovered.found) != 1 or discovered.expected:
        return None
    (run,) = discovered.found
    is_alone = names_bundle(output) and not (discovered.unsealed or discovered.passed_over or run.vouched_by)
    return run.path if is_alone or run.path == sources[0] else None


@click.command()
@source_arguments
@click.option(
    "-o", "--output", required=True, type=click.Path(readable=False), help="The bundle, or a folder for bundles."
)
@raes_option.raes
@options.trust
@request_options
def export(
    sources: tuple[Path, ...],
    output: str,
    trust: Trust,
    key: Path | None,
    passphrase_file: Path | None,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    **request: Any,
) -> int:
    """Export sealed runs, run stores or earlier bundles to verified bundles.

    \b
      evibag export runs/trial-7 -o trial-7.tar --trust lab.pub --key me -p parquet
      evibag export runs/trial-7 -o trial-7.tar --pin sha256:... --withheld omit
      evibag export trial-7.tar -o with-tables.tar --trust me.pub -p parquet
      evibag export runs -o bundles/ --pin-file pins.txt
    """
    asked, signer = Options.of(**request), signer_for(key, options.passphrase_for(key, passphrase_file))
    discovered = discover(sources, [Path(output)])
    if (run := _only_run(discovered, sources, output)) and not scheduler:
        with progress() as shows, one_core() if jobs == 1 else nullcontext():
            job = Job(run, Path(output), names_folder(output), trust, asked)
            done = run_job(job, signer, None if jobs == 1 else "process", shows)
        emit(as_json, exported_json(done), [*_lines(done), *raes_option.advice([done], output, job.into_folder)])
        return 0
    # Pools of workers would add a tenth to a warm export of one run.
    from evibag.pipeline.batch import run_batch
    from evibag.pipeline.pools.driving import Workers

    with progress() as shows:
        batch = run_batch(discovered, output, trust, asked, signer, Workers(jobs, scheduler), shows)
    for failed in batch.failures:
        report_failure(failed.error, about=shown(failed.source))
    *lines, total = _batch_lines(batch)
    lines += [*raes_option.advice(batch.results, output, True), total]
    emit(
        as_json,
        {
            "results": list(map(exported_json, batch.results)),
            "passed_over": batch.passed_over,
            "unmatched_pins": batch.unmatched_pins,
            "key_ids": batch.key_ids,
        },
        lines,
    )
    return exit_code_of(failed.error for failed in batch.failures)


COMMANDS = (export,)
