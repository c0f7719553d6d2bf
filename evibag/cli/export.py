"""`evibag export`, `plan`, `study` and `deposit`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import evibag
from evibag.api.downloads import LocalSources, local_sources
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.metadata.envelope import CATALOGUES, Envelope
from evibag.bundle.metadata.limitations import BY_CODE, GRAVE, count_of
from evibag.bundle.report import words
from evibag.bundle.report.history import history_json
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import Url, names_folder
from evibag.cas.base.errors import exit_code_of, first_few, printable, shown
from evibag.cas.base.parallel import one_core
from evibag.cli import options, raes_option
from evibag.cli.output import emit, progress, report_failure, table
from evibag.pipeline.executor import StageRun
from evibag.pipeline.export import Exported, Job, Plan, plan_many, run_job, signer_for
from evibag.pipeline.options import Options
from evibag.pipeline.output_paths import names_bundle
from evibag.sources.discovery import Discovered, Failed, Pins, discover

if TYPE_CHECKING:
    from evibag import Batch, Deposited, Study


def stage_lines(stages: Iterable[StageRun]) -> Iterator[str]:
    """List each stage: whether it ran or was cached, its time and its key."""
    yield "Stages"
    for run in stages:
        yield f"  {run.name:<18}{'cached' if run.cached else 'ran':<7}{run.seconds:6.2f} s  {run.key[:12]}"


def _exported_json(result: Exported | Failed) -> dict[str, object]:
    """Return the `--json` object for one run's bundle, or for its failure."""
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


def _key_ids_in_words(key_ids: Sequence[str]) -> str:
    """Join key IDs, escaped, since an ID is whatever text a signature gives."""
    return ", ".join(map(printable, key_ids))


def _key_facts(key_ids: Sequence[str]) -> words.Facts:
    return [("key IDs", _key_ids_in_words(key_ids))] if key_ids else []


def _root_facts(done: Exported) -> words.Facts:
    signed = "yes" if done.signed else "no; give the receiver the root, or use `evibag sign`"
    return [("root", done.root), ("signed", signed), *_key_facts(done.key_ids)]


def _export_lines(done: Exported) -> Iterator[str]:
    members = words.counted(done.envelope.members, "member")
    yield f"Exported {shown(done.path)}: {members}, {words.size_in_words(done.size)}"
    facts = [*_root_facts(done), ("source", words.account_in_words(done.envelope.account))]
    yield from words.aligned(facts + words.run_facts(done.envelope, done.status))
    yield from stage_lines(done.stages)
    yield from words.limitation_lines(done.limitations, remedies=True)


def _unmatched_lines(pins: Iterable[str]) -> list[str]:
    return first_few([f"unmatched    the pin {pin}" for pin in pins])


def _batch_lines(batch: Batch) -> Iterator[str]:
    """Word a batch: a line for each run, then classes and limitations in total, and last the count of runs."""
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
    yield from _unmatched_lines(batch.unmatched_pins)
    if batch.key_ids:
        yield f"key IDs      {_key_ids_in_words(batch.key_ids)}"
    total, failed = len(batch.results), len(batch.failures)
    if done := next((result for result in batch.results if not isinstance(result, Failed)), None):
        yield "Files, in all"
        yield from words.aligned(words.class_facts(replace(done.envelope, classes=classes.totals())))
        yield from words.limitation_lines(
            (count_of(code, limitations[code]) for code in BY_CODE if code in limitations), remedies=True
        )
    yield f"Exported {total - failed:,} of {words.counted(total, 'run')}; {failed:,} failed."


def _downloaded(sources: Iterable[Path | Url]) -> LocalSources:
    """Download the sources that are URLs, to files that last until the command ends."""
    with progress() as shows:
        return click.get_current_context().with_resource(local_sources(sources, shows))


def _only_run(discovered: Discovered, sources: list[Path], output: str) -> Path | None:
    """Return the run to export by itself, or None if this is a batch.

    That is the source if it is one run, or a folder's only run if `output` names a bundle and nothing is passed over.
    """
    if len(sources) > 1 or len(discovered.found) != 1 or discovered.expected:
        return None
    (run,) = discovered.found
    is_alone = names_bundle(output) and not (discovered.unsealed or discovered.passed_over or run.vouched_by)
    return run.path if is_alone or run.path == sources[0] else None


@click.command()
@options.sources
@click.option("-o", "--output", required=True, type=options.OUTPUT, help="The bundle, or a folder for bundles.")
@raes_option.raes
@options.trust
@options.export_flags
def export(
    sources: tuple[Path | Url, ...],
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
    local = _downloaded(sources)
    discovered = discover(local.paths, [Path(output)])
    if (run := _only_run(discovered, local.paths, output)) and not scheduler:
        with progress() as shows, one_core() if jobs == 1 else nullcontext():
            job = Job(run, Path(output), names_folder(output), trust, asked)
            done = local.renamed(run_job(job, signer, shows))
        advice = raes_option.advice([done], output, job.into_folder)
        # Report unmatched pins only for a folder of runs. A run named directly may be one of many that are pinned.
        pins = Pins(trust, discovered)
        unmatched = sorted(trust.pins - pins.trust_for(discovered.found[0]).pins) if run != sources[0] else []
        lines = [*_export_lines(done), *_unmatched_lines(unmatched), *advice]
        emit(as_json, _exported_json(done) | ({"unmatched_pins": unmatched} if unmatched else {}), lines)
        return 0
    # Imported here, since they would add a tenth to the benchmark row "medium again".
    from evibag.pipeline.batch import run_batch
    from evibag.pipeline.workers import Workers

    with progress() as shows:
        batch = run_batch(discovered, output, trust, asked, signer, Workers(jobs, scheduler), shows)
    batch = replace(batch, results=list(map(local.renamed, batch.results)))
    for failed in batch.failures:
        report_failure(failed.error, about=shown(failed.source))
    *lines, total = _batch_lines(batch)
    lines += [*raes_option.advice(batch.results, output, True), total]
    emit(
        as_json,
        {
            "results": list(map(_exported_json, batch.results)),
            "passed_over": batch.passed_over,
            "unmatched_pins": batch.unmatched_pins,
            "key_ids": batch.key_ids,
        },
        lines,
    )
    return exit_code_of(failed.error for failed in batch.failures)


def _plan_lines(plan: Plan) -> list[str]:
    rows = (
        [stage.name, stage.state, (stage.key or "")[:12], ", ".join(stage.after), "; ".join(stage.reasons)]
        for stage in plan.stages
    )
    return [f"Plan for {shown(plan.source)}", *table(("stage", "state", "key", "after", "why"), rows)]


@click.command()
@options.sources
@click.option("-o", "--output", help="The export's output. It is looked at, and nothing is written.")
@raes_option.raes
@options.trust
@options.export_flags
@click.option("--mermaid", is_flag=True, help="Draw the graph as a Mermaid flowchart.")
def plan(
    sources: tuple[Path | Url, ...],
    trust: Trust,
    key: Path | None,
    output: str | None,
    mermaid: bool,
    as_json: bool,
    **request: Any,
) -> int:
    """Show which stages of an export are cached, why the others would run, and what would refuse it.

    It takes the arguments of `evibag export`, runs no stage and publishes nothing.

    \b
      evibag plan runs/trial-7 --trust lab.pub -p parquet
    """
    asked = Options.of(**{k: v for k, v in request.items() if k not in ("passphrase_file", "jobs", "scheduler")})
    local = _downloaded(sources)
    discovered = discover(local.paths, [Path(output)] if output else [])
    runs = [each.path for each in discovered.found]
    with progress() as shows:
        plans = list(map(local.renamed, plan_many(runs, output, trust, asked, bool(key), shows)))
    plans += (local.renamed(Plan(each.path, (), each.error)) for each in discovered.expected if each.error)
    is_alone = runs == local.paths[:1] and len(plans) == 1
    if is_alone and plans[0].refusal and not plans[0].stages:
        raise plans[0].refusal
    lines = [line for each in plans if each.stages for line in ([each.mermaid()] if mermaid else _plan_lines(each))]
    values = [
        {
            "source": each.source,
            "stages": list(map(vars, each.stages)),
            "mermaid": each.mermaid(),
            "refusal": each.refusal and each.refusal.as_json(),
        }
        for each in plans
    ]
    emit(as_json, values[0] if is_alone else {"results": values}, lines)
    refusals = {each.source: each.refusal for each in plans if each.refusal}
    for source, refusal in refusals.items():
        report_failure(refusal, about=f"The export of {shown(source)} would be refused")
    return exit_code_of(refusals.values())


def _files_at_facts(envelope: Envelope) -> words.Facts:
    return [("files at", printable(envelope.files_at))] if envelope.files_at else []


def _not_written_lines(not_written: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"Not written: {name} needs {', and '.join(needs)} in CITATION.cff." for name, needs in not_written.items()]


def _study_lines(done: Study, output: str) -> Iterator[str]:
    included = sum(bool(row.root) for row in done.runs)
    reused = f" ({len(done.cached):,} from the store)" if done.cached else ""
    yield f"Made {shown(done.path)}: {words.counted(included, 'run')}{reused}, {words.size_in_words(done.size)}"
    yield from words.aligned(_root_facts(done) + _files_at_facts(done.envelope))
    yield from words.study_lines(done.envelope, done.runs, done.run_limitations)
    if done.envelope.limitations:
        yield from words.limitation_lines(done.envelope.limitations, remedies=True, of_study=True)
    yield from first_few([f"Lacking: {shown(label)} {why}" for label, why in done.why_lacking.items()])
    yield from first_few([f"Passed over {shown(path)}: no sign of a run" for path in done.passed_over], 5)
    yield from _not_written_lines(done.not_written)
    if done.unused_dois:
        listed = ", ".join(first_few(list(done.unused_dois), 5))
        yield f"The catalogue has no DOI. CITATION.cff lists {listed}: give the data set's own as `doi`."
    yield from raes_option.advice([done], output, done.path != Path(output))


@click.command()
@options.sources
@click.option("-o", "--output", required=True, type=options.OUTPUT, help="The study: a new file.")
@raes_option.raes
@options.trust
@click.option("--add", multiple=True, type=options.PATH, help="CITATION.cff, the RAES study, a licence. Repeatable.")
@click.option("--incomplete", is_flag=True, help="Go on without runs that cannot be had, and disclose each.")
@click.option("--follows", type=options.BUNDLE, metavar="STUDY", help="Make the version after this one.")
@click.option(
    "--withdraw", multiple=True, nargs=2, metavar="LABEL REASON", help="Leave a run out, and say why. Repeatable."
)
@click.option("--drop", multiple=True, metavar="NAME", help="Leave out a source study's added file. Repeatable.")
@click.option("--files-at", metavar="URL", help="Where the deposit's files will lie, for Croissant's addresses.")
@options.export_flags
def study(output: str, key: Path | None, passphrase_file: Path | None, as_json: bool, **request: Any) -> None:
    """Export a whole study to one bundle, with Parquet tables over all its runs.

    A source is a run, a folder of runs, an archive, a bundle, or a study, of which it makes another edition.

    \b
      evibag study runs/ -o study.tar --trust lab.pub --key lab --add CITATION.cff --withheld include
      evibag study study.tar -o public.tar --trust lab.pub --key lab --omit restricted
      evibag study runs/ -o 1.1.tar --trust lab.pub --key lab --follows study.tar --withdraw low/2 "Clock drift"
    """
    passphrase = options.passphrase_for(key, passphrase_file)
    with progress() as shows:
        done = evibag.study(output=output, key=key, passphrase=passphrase, progress=shows, **request)
    runs = [
        row.as_json()
        | {
            "cached": row.label in done.cached,
            "limitations": [each.as_json() for each in done.run_limitations.get(row.label, ())],
        }
        for row in done.runs
    ]
    catalogue = {"files_at": done.envelope.files_at, "not_written": done.not_written, "unused_dois": done.unused_dois}
    emit(
        as_json,
        _exported_json(done)
        | catalogue
        | history_json(done.runs, done.previous)
        | {"runs": runs, "passed_over": done.passed_over},
        _study_lines(done, output),
    )


def _deposit_lines(done: Deposited) -> Iterator[str]:
    envelope = done.verified.envelope
    yield f"Wrote {shown(done.path)}: {words.counted(len(done.files), 'file')}. Nothing was uploaded."
    facts = [("root", done.root), *_key_facts(done.key_ids), *_files_at_facts(envelope), *words.class_facts(envelope)]
    facts += (("added", name) for name in done.about)
    if not done.verified.authenticated:
        facts.append(words.UNAUTHENTICATED_FACT)
    if CATALOGUES.isdisjoint(envelope.projections):
        facts.append(
            ("catalogue", "none; make the study with --add CITATION.cff for a card, Croissant and Zenodo's metadata")
        )
    yield from words.aligned(facts)
    yield from _not_written_lines(done.not_written)
    yield from (f"Not for {host}: {reason}." for host, reason in done.refused_by.items())


@click.command()
@click.argument("bundle", type=options.BUNDLE, metavar="STUDY")
@click.argument("folder", type=options.PATH)
@options.trust
@click.option("--publish", multiple=True, metavar="CLASS", help="A class that is to become public. Repeatable.")
@options.as_json
def deposit(bundle: Path | Url, folder: Path, trust: Trust, publish: tuple[str, ...], as_json: bool) -> None:
    """Write a study to a new, flat FOLDER that suits Zenodo, Hugging Face and a release. Nothing is uploaded.

    \b
      evibag deposit study.tar public/ --trust lab.pub --publish internal --publish undeclared
    """
    with progress() as shows:
        done = evibag.deposit(bundle, folder, trust, publish=publish, progress=shows)
    classes = [total.as_json() for total in done.verified.envelope.classes]
    value = {"path": done.path, "root": done.root, "files": done.files, "about": done.about, "classes": classes}
    value |= {"key_ids": done.key_ids, "not_written": done.not_written, "refused_by": done.refused_by}
    emit(as_json, value, _deposit_lines(done))
