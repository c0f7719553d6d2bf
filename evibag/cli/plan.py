"""`evibag plan`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from evibag.bundle.trust.rules import Trust
from evibag.cas.base.errors import exit_code_of, shown
from evibag.cli import options, raes_option
from evibag.cli.export import request_options, source_arguments
from evibag.cli.output import emit, progress, report_failure, table
from evibag.pipeline.export import Plan, plan_many
from evibag.pipeline.options import Options
from evibag.sources.discovery import discover


@click.command()
@source_arguments
@click.option("-o", "--output", help="The export's output. It is looked at, and nothing is written.")
@raes_option.raes
@options.trust
@request_options
@click.option("--mermaid", is_flag=True, help="Draw the graph as a Mermaid flowchart.")
def plan(
    sources: tuple[Path, ...],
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
    discovered = discover(sources, [Path(output)] if output else [])
    runs = [each.path for each in discovered.found]
    with progress() as shows:
        plans = plan_many(runs, output, trust, asked, bool(key), shows)
    plans += (Plan(each.path, (), each.error) for each in discovered.expected if each.error)
    is_alone = runs == [sources[0]] and len(plans) == 1
    if is_alone and plans[0].refusal and not plans[0].stages:
        raise plans[0].refusal
    lines = []
    for each in plans:
        if not each.stages:
            continue
        if mermaid:
            lines.append(each.mermaid())
            continue
        rows = (
            [stage.name, stage.state, (stage.key or "")[:12], ", ".join(stage.after), "; ".join(stage.reasons)]
            for stage in each.stages
        )
        lines += [f"Plan for {shown(each.source)}", *table(("stage", "state", "key", "after", "why"), rows)]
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


COMMANDS = (plan,)
