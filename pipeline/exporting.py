"""Exporting one run, or one bundle again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cas.create_once import check_destination, is_within
from cas.digest import Digest
from cas.errors import CasCode, EvibagError, attempting, shown
from cas.gc import keep_under
from cas.store import open_store
from cas.streams import Progress, silent
from pipeline.build import Build, Signer, building
from pipeline.job import Job, Options
from pipeline.locations import store_cap, store_path
from pipeline.origins import open_origin
from pipeline.runner import Beside, StageRun
from stages.bundle.codes import Code
from stages.bundle.dsse import root_statement
from stages.bundle.envelope import Envelope
from stages.bundle.keys import Passphrase, load_signing_key
from stages.bundle.limitations import LimitationCount
from stages.bundle.runs import RunStatus
from stages.bundle.trust import StrPath, Trust


@dataclass(frozen=True)
class Exported:
    source: Path
    path: Path
    root: Digest
    digest: Digest
    """The SHA-256 of the file, which unlike the root depends on signing and compression."""
    size: int
    signed: bool
    envelope: Envelope
    status: RunStatus | None
    stages: tuple[StageRun, ...]

    @property
    def limitations(self) -> tuple[LimitationCount, ...]:
        return self.envelope.limitations


@dataclass(frozen=True)
class Failed:
    source: Path
    error: EvibagError


def signer_for(key: StrPath | None, passphrase: Passphrase) -> Signer | None:
    if key is None:
        return None
    signing_key = load_signing_key(Path(key), passphrase)
    return lambda root: root_statement(root).signed_with(signing_key).encode()


def names_folder(output: StrPath) -> bool:
    return os.fspath(output).endswith("/") or os.path.isdir(output)


@contextmanager
def prepared(job: Job, *, signed: bool, beside: Beside, progress: Progress) -> Iterator[Build]:
    """Authenticate the source and open the store. Afterwards, keep the store under its cap."""
    options, root, cap = job.options, store_path(job.options.store), store_cap()
    with (
        attempting("export"),
        open_origin(job.source, job.trust, options.withheld, options.attestation, progress) as origin,
    ):
        if is_within(root, job.source):
            raise CasCode.STORE_UNSAFE("The store would be inside the run, which is never written to.")
        with open_store(root) as store:
            with building(origin, options, store, signed=signed, beside=beside, progress=progress) as build:
                yield build
            keep_under(store, cap)


def _check_output(job: Job) -> None:
    path = job.destination(Digest("sha256:"))
    check_destination(path, [job.source])
    suffix = path.suffix.lower()
    if suffix in (".bz2", ".gz", ".tgz", ".xz", ".zip") or (suffix == ".zst" and job.options.compress != "zstd"):
        raise CasCode.USAGE(
            f"The bundle would not be the {suffix} file that its name says.",
            "Name it .tar, or .tar.zst with --compress zstd.",
        )
    if is_within(path, store_path(job.options.store)):
        raise CasCode.OUTPUT_UNSAFE("The output would be inside the store, which is disposable.")


def _accepted(build: Build) -> Envelope:
    build.inventory()
    envelope, options = build.envelope(), build.options
    met = [
        f"{row.code} ({row.count:,})"
        for row in envelope.limitations
        if options.strict and row.code not in options.allow
    ]
    if met:
        raise Code.STRICT(f"Nothing was published, because of limitations that are not allowed: {', '.join(met)}.")
    return envelope


def _explained(error: EvibagError, path: Path, root: Digest) -> EvibagError:
    if error.code == CasCode.OUTPUT_EXISTS.code and path.is_file():
        from stages.bundle.opening import verify

        with suppress(EvibagError):
            verify(path, Trust.pinned(root))
            return CasCode.OUTPUT_EXISTS(
                f"{shown(path)} already holds this root, with other signatures or compression."
            )
    return error


def root_of(job: Job) -> Digest:
    """The first half of a signed export, for a worker that must not hold the key."""
    _check_output(job)
    with prepared(job, signed=True, beside=None, progress=silent) as build:
        build.healing(lambda: _accepted(build))
        return build.root


def run_job(job: Job, signer: Signer | None, beside: Beside = None, progress: Progress = silent) -> Exported:
    def work(build: Build) -> Exported:
        envelope, status = _accepted(build), build.status()
        build.encode(signer)
        try:
            blob = build.publish(path := job.destination(build.root), job.tidy)
        except EvibagError as error:
            raise _explained(error, path, build.root) from None
        stages = tuple(build.runner.runs[name] for name in build.graph)
        return Exported(job.source, path, build.root, *blob, bool(signer), envelope, status, stages)

    _check_output(job)
    with prepared(job, signed=bool(signer), beside=beside, progress=progress) as build:
        return build.healing(lambda: work(build))


def export(
    source: StrPath,
    output: StrPath,
    trust: Trust,
    *,
    projections: str | Iterable[str] = (),
    key: StrPath | None = None,
    passphrase: Passphrase = None,
    withheld: str | None = None,
    compress: str = "none",
    strict: bool = False,
    allow: str | Iterable[str] = (),
    recheck: bool = False,
    attestation: StrPath | None = None,
    store: StrPath | None = None,
    progress: Progress = silent,
) -> Exported:
    """Export a sealed run, or an earlier bundle of one, to a verified bundle.

        done = evibag.export("runs/trial-7", "trial-7.tar", Trust.of(keys="lab.pub"), projections=["parquet"], key="me")
        print(done.root)

    The keywords are the flags of `evibag export`. Raises `EvibagError`, having published nothing.
    """
    options = Options.of(projections, withheld, compress, strict, allow, recheck, attestation, store)
    job = Job(Path(source), Path(output), names_folder(output), trust, options)
    return run_job(job, signer_for(key, passphrase), "thread", progress)
