"""The public functions that export runs to bundles: `export`, `export_many` and `plan`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from evibag.api.downloads import local_sources
from evibag.bundle.trust.keys import Passphrase
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import StrPath, names_folder
from evibag.cas.base.streams import Progress, silent
from evibag.pipeline.export import Exported, Job, Plan, plan_many, run_job, signer_for
from evibag.pipeline.options import Keywords, Options

if TYPE_CHECKING:
    from evibag.pipeline.batch import Batch


def export(
    source: StrPath,
    output: StrPath,
    trust: Trust,
    *,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    progress: Progress = silent,
    **options: Unpack[Keywords],
) -> Exported:
    """Export a sealed run, or an earlier bundle of one, to a verified bundle.

        done = evibag.export("runs/trial-7", "trial-7.tar", Trust.of(keys="lab.pub"), projections=["parquet"], key="me")
        print(done.root)

    `source` is a run's folder or archive, or a bundle's path or URL, and `trust` must vouch for it. `output` is a new
    file, or a folder in which the bundle is named by its root. `key` signs the bundle: a private key's file, which
    `passphrase` unlocks, or the public key's file of a key in ssh-agent. `progress` is called with a description, a
    count and a total. The other keywords are the flags of `evibag export`: `projections`, `withheld`, `omit`,
    `omit_path`, `compress`, `strict`, `allow`, `recheck`, `attestation` and `store`.

    Returns an `Exported`. Raises `EvibagError`, having published nothing.
    """
    asked, signer = Options.of(**options), signer_for(key, passphrase)
    with local_sources(source, progress) as local:
        job = Job(local.paths[0], Path(output), names_folder(output), trust, asked)
        return local.renamed(run_job(job, signer, progress))


def export_many(
    sources: StrPath | Iterable[StrPath],
    folder: StrPath,
    trust: Trust,
    *,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **options: Unpack[Keywords],
) -> Batch:
    """Export runs, run stores or bundles into `folder`, each named by its root.

        batch = evibag.export_many("runs", "bundles", Trust.of(pin_file="pins.txt"), projections=["parquet"])
        assert not batch.failures

    `jobs` is the number of local workers, and `scheduler` the address of a Dask scheduler to use in their place. The
    other keywords are those of `export`.

    Returns a `Batch`, in which a run that could not be exported is a `Failed`. Raises `EvibagError` only for a fault
    of the whole request.

    Unless `jobs` is 1 this starts worker processes, which end before it returns.
    """
    # Imported here, because an export of one run needs no discovery and no pool.
    from evibag.pipeline.batch import run_batch
    from evibag.pipeline.workers import Workers
    from evibag.sources.discovery import discover

    asked, signer, workers = Options.of(**options), signer_for(key, passphrase), Workers(jobs, scheduler)
    with local_sources(sources, progress) as local:
        batch = run_batch(discover(local.paths, [Path(folder)]), folder, trust, asked, signer, workers, progress)
    return replace(batch, results=list(map(local.renamed, batch.results)))


def plan(
    source: StrPath,
    trust: Trust,
    *,
    output: StrPath | None = None,
    signed: bool = False,
    progress: Progress = silent,
    **options: Unpack[Keywords],
) -> Plan:
    """Say which stages of this export are cached, what changed for each of the others, and what would refuse it.

        for stage in evibag.plan("runs/trial-7", Trust.of(keys="lab.pub"), projections=["parquet"]).stages:
            print(stage.name, stage.state, *stage.reasons)

    The arguments are those of `export`, with `signed` in place of a key. No stage runs, and nothing is published.

    Returns a `Plan`. Raises `EvibagError` if the source cannot be opened or authenticated.
    """
    with local_sources(source, progress) as local:
        (planned,) = plan_many(local.paths, output, trust, Options.of(**options), signed, progress)
        if planned.refusal and not planned.stages:
            raise planned.refusal
    return local.renamed(planned)
