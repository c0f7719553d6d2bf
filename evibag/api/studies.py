"""The public functions that make a `study` from runs, and a `deposit` from a study."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Unpack

from evibag.api.downloads import local_sources
from evibag.bundle import paths
from evibag.bundle.archive import zstd
from evibag.bundle.archive.containers import Archive, uncompressed
from evibag.bundle.metadata.publicity import check_classes, require_publishable
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.dsse import parse_attestation
from evibag.bundle.trust.keys import Passphrase
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.deposit_check import deposited_name
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.cas.base.arguments import StrPath, one_or_many, path_or_url, words_in
from evibag.cas.base.create_once import check_destination, publish_folder, require_free
from evibag.cas.base.errors import CasCode, attempting, shown
from evibag.cas.base.files import make_folders
from evibag.cas.base.streams import Progress, ahead, file_chunks, passing_to, reporting, silent
from evibag.pipeline.export import signer_for
from evibag.pipeline.options import Keywords, Options
from evibag.pipeline.output_paths import Output
from evibag.pipeline.studies.making import Study, StudyJob, make_study
from evibag.pipeline.workers import Workers
from evibag.stages.catalogue import hosts
from evibag.stages.catalogue.about import CITATION, read_citation
from evibag.stages.catalogue.deposit import FILE_NAMES, not_written

MOST_FILES = 100
"""Zenodo's limit for one record."""


def study(
    sources: StrPath | Iterable[StrPath],
    output: StrPath,
    trust: Trust,
    *,
    add: StrPath | Iterable[StrPath] = (),
    incomplete: bool = False,
    follows: StrPath | None = None,
    withdraw: Mapping[str, str] | Iterable[tuple[str, str]] = (),
    drop: str | Iterable[str] = (),
    files_at: str | None = None,
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **options: Unpack[Keywords],
) -> Study:
    """Export runs, folders of runs, archives or bundles, or an earlier study, to one verified bundle with tables.

        done = evibag.study("runs", "study.tar", Trust.of(keys="lab.pub"), add="CITATION.cff", withheld="omit")

    `add` names files that ship with the study, such as its citation and its RAES study. With `incomplete`, a run that
    cannot be included is disclosed and does not stop the study. `drop` leaves out a source study's added files.

    `follows` is the study's previous version, which must satisfy `trust`. Each run that it includes must be among
    the sources with the same seal, or in `withdraw`, which maps the label of each run to leave out to the reason.

    `files_at` is the URL of the folder where the deposit's files will lie, which gives Croissant absolute addresses.
    The other keywords are those of `export_many`.

    Returns a `Study`. Raises `EvibagError`, having published nothing.

    Unless `jobs` is 1 this starts worker processes, which end before it returns.
    """
    workers = Workers(jobs, scheduler)
    added, asked, signer = list(map(Path, one_or_many(add))), Options.of(**options), signer_for(key, passphrase)
    withdrawals = list(withdraw.items() if isinstance(withdraw, Mapping) else withdraw)
    dropped = [drop] if isinstance(drop, str) else list(drop)
    follows = None if follows is None else path_or_url(follows)
    with local_sources(sources, progress) as local:
        job = StudyJob(local.paths, Output.of(output), trust, asked, added, incomplete, signer)
        job = replace(job, follows=follows, withdraw=withdrawals, drop=dropped, files_at=files_at)
        return local.renamed(make_study(job, workers, progress))


@dataclass(frozen=True)
class Deposited:
    """A deposit that was written: a flat folder to upload to Zenodo, Hugging Face or a release."""

    path: Path
    verified: Verified
    """What verifying the study found."""
    files: tuple[str, ...]
    """The names of all the files in the folder."""
    about: tuple[str, ...]
    """Those that were added to the study, which no class covers."""
    key_ids: tuple[str, ...]
    """Every key whose ID the deposit holds: those that signed the study, and those that sealed its runs."""
    not_written: Mapping[str, tuple[str, ...]]
    """Each file that the catalogue lacks, with what CITATION.cff must give for it."""
    refused_by: Mapping[str, str]
    """Each host that would refuse these files, such as for their size, with the reason."""

    @property
    def root(self) -> str:
        """The root of the deposited study."""
        return self.verified.root


def _key_ids(study: Bundle) -> tuple[str, ...]:
    found = parse_attestation(study.attestation).key_ids if study.attestation else set()
    for row in study.runs():
        if row.root:
            with study.run(row.label) as run:
                account = run.envelope.account
                found.update(account.signers)
                if account.attestation:
                    found |= parse_attestation(run.read(paths.RUN_ATTESTATION)).key_ids
    return tuple(sorted(found))


def deposit(
    study: StrPath, folder: StrPath, trust: Trust, *, publish: str | Iterable[str] = (), progress: Progress = silent
) -> Deposited:
    """Verify `study`, and create the new `folder` with it and copies of its tables, catalogue and added files.

        evibag.deposit("study.tar", "public", Trust.of(keys="lab.pub"), publish=["internal"])

    `publish` must name every class that the study ships, but `public`. Nothing is uploaded.

    Returns a `Deposited`. Raises `EvibagError`, having created no folder.
    """
    study, path, named = path_or_url(study), Path(folder), words_in(publish)
    check_classes(named)
    require_free(path)
    check_destination(path, [Path(study)])
    with open_bundle(study, trust, progress=progress) as opened, attempting(f"write {shown(path)}"):
        verified = opened.verified
        if not verified.is_study:
            raise CasCode.USAGE(
                f"{shown(study)} is one run's bundle.", "Make a study of it first: evibag study BUNDLE."
            )
        require_publishable(verified.envelope, named, "A deposit")
        copies = {deposited_name(member): member for member in verified.deposited}
        if len({paths.DEPOSITED, *map(str.lower, copies)}) != len(verified.deposited) + 1:
            raise CasCode.USAGE(
                "Two of the study's files would have one name in a deposit.", "Add them under other names."
            )
        if len(copies) >= MOST_FILES:
            raise CasCode.LIMIT(
                f"The deposit would have {len(copies) + 1} files, and Zenodo takes {MOST_FILES}.",
                "Make the study with fewer added files, such as one archive of them.",
            )
        key_ids, lacking = _key_ids(opened), {}
        if CITATION in copies and not copies.keys() >= set(FILE_NAMES):
            lacking = not_written(read_citation(opened.read(copies[CITATION].path)))
        make_folders(path.parent)
        with tempfile.TemporaryFile(dir=path.parent) as packed:
            tar = reporting(opened.archive(opened.attestation), progress, "Compressing", None)
            with closing(ahead(passing_to(zstd.compress(tar), packed.write))) as written:
                verify_container(Archive(uncompressed(written)[0]), Trust.pinned(verified.root))
            sizes = {paths.DEPOSITED: packed.tell()} | {name: member.size for name, member in copies.items()}
            packed.seek(0)
            files = ((name, opened.stream(member.path)) for name, member in copies.items())
            publish_folder(path, chain([(paths.DEPOSITED, file_chunks(packed))], files))
    about = tuple(name for name, member in copies.items() if member.role == paths.ABOUT)
    return Deposited(path, verified, tuple(sorted(sizes)), about, key_ids, lacking, hosts.refusals(sizes))
