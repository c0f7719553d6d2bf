"""A deposit: the flat folder that is uploaded to Zenodo, Hugging Face or a release. It uploads nothing itself."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.archive import zstd
from evibag.bundle.archive.containers import Archive, uncompressed
from evibag.bundle.metadata.publicity import check_classes, require_publishable
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.dsse import parse_attestation
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.deposit_check import deposited_name
from evibag.bundle.verifier.one_pass import Verified, verify_container
from evibag.cas.base.arguments import StrPath
from evibag.cas.base.create_once import check_destination, publish_folder, require_free
from evibag.cas.base.errors import CasCode, attempting, shown
from evibag.cas.base.files import make_folders
from evibag.cas.base.streams import Progress, ahead, file_chunks, passing_to, reporting, silent
from evibag.pipeline.options import words_in

MOST_FILES = 100
"""Zenodo's limit for one record."""


@dataclass(frozen=True)
class Deposited:
    path: Path
    verified: Verified
    files: tuple[str, ...]
    about: tuple[str, ...]
    """Those that were added to the study, which no class covers."""
    key_ids: tuple[str, ...]
    """Every key whose ID the deposit holds: those that signed the study, and those that sealed its runs."""

    @property
    def root(self) -> str:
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

    `publish` must name every class that the study ships, but `public`.
    """
    path, named = Path(folder), words_in(publish)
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
        key_ids = _key_ids(opened)
        make_folders(path.parent)
        with tempfile.TemporaryFile(dir=path.parent) as packed:
            tar = reporting(opened.archive(opened.attestation), progress, "Compressing", None)
            with closing(ahead(passing_to(zstd.compress(tar), packed.write))) as written:
                verify_container(Archive(uncompressed(written)[0]), Trust.pinned(verified.root))
            packed.seek(0)
            files = ((name, opened.stream(member.path)) for name, member in copies.items())
            publish_folder(path, chain([(paths.DEPOSITED, file_chunks(packed))], files))
    about = tuple(name for name, member in copies.items() if member.role == paths.ABOUT)
    return Deposited(path, verified, tuple(sorted([paths.DEPOSITED, *copies])), about, key_ids)
