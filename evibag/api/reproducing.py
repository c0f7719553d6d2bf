"""`reproduce`: choose the releases under which a bundle is rebuilt, and decide what a difference shows.

This is the proof that the projections and the metadata follow from the evidence: `verify` shows only that they are
the ones that were signed. A bundle is blamed only if it was rebuilt under the format, the rules revision and the
library releases that it records.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from evibag.api.downloads import local_sources
from evibag.bundle.codes import Code
from evibag.bundle.profiles.registry import BUNDLE_V1, RULES, STUDY_V1
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.trust.rules import Trust
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.arguments import StrPath, Url, as_argument, pasteable, path_or_url
from evibag.cas.base.digest import Digest, digest_of_chunks
from evibag.cas.base.errors import EvibagError, Exit, attempting
from evibag.cas.base.files import private_folder
from evibag.cas.base.streams import Progress, ahead, read_chunks, silent
from evibag.pipeline.executor import StageRun
from evibag.pipeline.output_paths import Output
from evibag.pipeline.rebuild import MismatchError, rebuild_and_compare
from evibag.pipeline.stage_keys import release_of
from evibag.releases.calling import call_under
from evibag.releases.fetching import Releases, is_plain, not_installed, unsupported

_COMMITS = {"1.0.0": "243ec2c", "2.0.0": "7328424"}
_PINNED_LIBRARIES = ("jsonschema", "jsonschema-rs", "pyarrow", "pydantic", "raes")
_ACCUSED = "These are the releases that it records, so the bundle does not follow from its evidence."
_ONE_OF_TWO = (
    "Either what --from names is not as it was at the export, or the bundle does not follow from its evidence. "
    "Try it without --from, and with a good copy of the run."
)
_UPGRADE = "It needs a later evibag. In a clone of evibag's repository, run: git pull && pip install ."


@dataclass(frozen=True)
class Written:
    """The rebuilt bundle, where `output` asked for it to be written."""

    path: Path
    digest: Digest
    identical: bool | None
    """Whether it equals the original file, as two compressions of one archive need not. None if that was no file."""


@dataclass(frozen=True)
class Reproduced:
    """A bundle that was rebuilt to the same bytes."""

    root: Digest
    digest: Digest
    """The SHA-256 of the uncompressed archive, which the original and the rebuilt one share."""
    compared: str
    """`file` if the original is that archive and no more. `archive` if it is compressed, unpacked or piped."""
    authenticated: bool
    """Whether a trusted key or a pin vouched for the original."""
    signatures: int
    recorded: Mapping[str, str]
    """The releases that the bundle records, and as `rules` its revision."""
    used: Mapping[str, str]
    """Those that rebuilt it."""
    fetched: bool
    """Whether other releases were fetched for it."""
    unseen: int
    """How many files the bundle leaves out whose bytes were not at hand, so that their classes were taken as stated."""
    written: Written | None
    stages: tuple[StageRun, ...]

    @property
    def path(self) -> Path | None:
        """Where the rebuilt bundle was written, if it was."""
        return self.written.path if self.written else None


@dataclass(frozen=True)
class Request:
    """The arguments of `reproduce`, as a value that can be sent to another process."""

    bundle: Path | Url
    trust: Trust
    source: Path | Url | None = None
    output: Output | None = None
    fetch_releases: bool = False

    def __post_init__(self) -> None:
        if self.fetch_releases and self.trust.unauthenticated:
            raise Code.TRUST_REQUIRED(
                "--fetch-releases does not take --unauthenticated.",
                "Give --trust KEY.pub or --pin ROOT: nothing is fetched for a bundle that nobody vouches for.",
            )


@dataclass(frozen=True)
class _Judge:
    """Words the errors for a bundle that is not reproduced. `name` and `source` are as the user typed them."""

    verified: Verified
    name: Path | Url
    source: Path | Url | None

    def _command(self, program: str, *flags: str) -> str:
        """The command that reproduces this bundle with `program`."""
        # Suggest `--pin` only for an authenticated root, or the advice would make an unchecked root trusted.
        trust = ["--pin", self.verified.root] if self.verified.authenticated else ["--trust", "KEY.pub"]
        source = ["--from", as_argument(self.source)] if self.source else []
        return pasteable([program, "reproduce", as_argument(self.name), *trust, *source, *flags])

    def require_a_writer(self) -> None:
        """Refuse a format or a mapping that is no longer written, and give the commands for its own release."""
        envelope = self.verified.envelope
        if envelope.profile == BUNDLE_V1:
            raise self._needs_release("1.0.0", f"its format is {BUNDLE_V1.name}")
        if envelope.profile == STUDY_V1:
            raise self._needs_release("2.0.0", f"its format is {STUDY_V1.name}")
        if "ocsf@1" in envelope.projections:
            raise self._needs_release("2.0.0", "it holds the projection ocsf@1")

    def _needs_release(self, version: str, cause: str) -> EvibagError:
        commit, folder = _COMMITS[version], f"evibag-{version.partition('.')[0]}"
        recorded = {name: self.verified.envelope.libraries.get(name, "") for name in _PINNED_LIBRARIES}
        pins = " ".join(f"{name}=={release}" for name, release in recorded.items() if is_plain(release))
        return Code.OTHER_RELEASES(
            f"The bundle is intact, but {cause}, which only evibag {version} can rebuild.",
            f"Install commit {commit} from evibag's repository, whose address or folder is REPOSITORY:\n"
            f"    git clone REPOSITORY {folder} && git -C {folder} checkout {commit}\n"
            f"    python3 -m venv {folder}/env && {folder}/env/bin/pip install ./{folder} {pins}\n"
            f"    {self._command(f'{folder}/env/bin/evibag')}",
        )

    def _remedy(self, other: Releases) -> str:
        """Say how to rebuild the bundle under the revision and the `other` releases that it records."""
        rules = self.verified.envelope.rules or 0
        if rules > RULES:
            return _UPGRADE
        if rules < RULES:
            return (
                f"It needs the evibag whose changelog gives revision {rules}. In a clone of evibag's repository, "
                f"this finds it: git log -S'RULES = {rules}' -- bundle/profiles/registry.py"
            )
        if error := unsupported(other):
            return f"{error.message} {error.hint}"
        return f"Run it under the recorded releases: {self._command('evibag', '--fetch-releases')}"

    def verdict(self, finding: str) -> EvibagError:
        """The error for a mismatch: the bundle is at fault only if the installed releases are those that it records."""
        envelope = self.verified.envelope
        other = not_installed(envelope.libraries)
        lines = [
            f"It records {name} {release}, and {release_of(name)} is installed." for name, release in other.items()
        ]
        if envelope.rules != RULES:
            lines.append(f"It records revision {envelope.rules} of evibag's rules, and {RULES} is installed.")
        if not lines:
            return Code.NOT_REPRODUCED(finding, _ONE_OF_TWO if self.source else _ACCUSED)
        message = "\n  ".join(["The bundle is intact, but cannot be judged here.", *lines, finding])
        return Code.OTHER_RELEASES(message, self._remedy(other))


def _written(path: Path, digest: Digest, original: Path | Url) -> Written:
    if not os.path.isfile(original):
        return Written(path, digest, None)
    with open(original, "rb") as file:
        return Written(path, digest, digest_of_chunks(ahead(read_chunks(file.fileno()))) == digest)


def _rebuild(original: Bundle, request: Request, compressed: bool, progress: Progress) -> Reproduced:
    """Rebuild in this process, under the releases that it has."""
    verified, recorded = original.verified, original.envelope.libraries
    path = request.output.path_for(original.root, compressed) if request.output else None
    try:
        with local_sources(request.source or (), progress) as local:
            source = next(iter(local.paths), None)
            rebuilt = rebuild_and_compare(original, source, path, "zstd" if compressed else "none", progress)
    except MismatchError as mismatch:
        verdict = _Judge(verified, request.bundle, request.source).verdict(str(mismatch))
        # If evibag itself crashed, raise that, and do not report that the bundle is at fault.
        if mismatch.crash and (verdict.exit_code != Exit.ENVIRONMENT or os.environ.get("EVIBAG_DEBUG")):
            raise mismatch.crash from None
        raise verdict from None
    whole = not compressed and os.path.isfile(request.bundle) and os.path.getsize(request.bundle) == rebuilt.size
    return Reproduced(
        root=original.root,
        digest=rebuilt.digest,
        compared="file" if whole else "archive",
        authenticated=verified.authenticated,
        signatures=verified.signatures,
        recorded={**recorded, "rules": str(verified.envelope.rules)},
        used={name: release_of(name) for name in recorded} | {"rules": str(RULES)},
        fetched=False,
        unseen=rebuilt.unseen,
        written=_written(path, rebuilt.written, request.bundle) if path and rebuilt.written else None,
        stages=rebuilt.stages,
    )


def _rebuild_again(path: Path, request: Request, compressed: bool) -> Reproduced:
    """Open the bundle again and rebuild it. This runs in the process that has the fetched releases."""
    with attempting("reproduce the bundle"), open_bundle(path, request.trust) as original:
        return replace(_rebuild(original, request, compressed, silent), fetched=True)


def _rebuild_under(other: Releases, original: Bundle, request: Request, progress: Progress) -> Reproduced:
    """Fetch the `other` releases, and rebuild in a process that has them. A piped bundle is copied to a file first."""
    with private_folder() as folder:
        path = request.bundle
        if isinstance(path, Url) or path == Path("-") or not (path.is_file() or path.is_dir()):
            path = folder / "piped.tar"
            with path.open("wb") as copy:
                copy.writelines(original.archive(original.attestation))
        pinned = replace(request, trust=replace(request.trust, pins=frozenset({original.root})))
        return call_under(other, partial(_rebuild_again, path, pinned, original.compressed), folder, progress)


def rebuild(request: Request, progress: Progress) -> Reproduced:
    """Verify the bundle, and rebuild it: here, or under the releases that it records if those may be fetched."""
    try:
        original = open_bundle(request.bundle, request.trust, progress=progress)
    except EvibagError as error:
        # A format or a mapping that this release does not know says nothing against the bundle.
        if error.code == Code.BUNDLE_NEWER.code:
            raise Code.OTHER_RELEASES(error.message, _UPGRADE) from None
        raise
    with original, attempting("reproduce the bundle"):
        if request.output:
            request.output.check(map(Path, filter(None, (request.bundle, request.source))), original.compressed)
        _Judge(original.verified, request.bundle, request.source).require_a_writer()
        if request.fetch_releases and (other := not_installed(original.verified.envelope.libraries)):
            return _rebuild_under(other, original, request, progress)
        return _rebuild(original, request, original.compressed, progress)


def reproduce(
    bundle: StrPath,
    trust: Trust,
    *,
    run: StrPath | None = None,
    output: StrPath | None = None,
    fetch_releases: bool = False,
    progress: Progress = silent,
) -> Reproduced:
    """Rebuild `bundle` from its own sealed bytes, or from those of `run`: its run, or a larger edition.

        done = evibag.reproduce("trial-7.tar", Trust.of(keys="lab.pub"), fetch_releases=True)
        print(done.used)

    `trust` must vouch for the bundle. No private key is needed. `output` is a new file or a folder for the rebuilt
    bundle. With `fetch_releases`, another process rebuilds it under the library releases that it records.

    Returns a `Reproduced` if every byte is the same.
    Raises `EvibagError`: `reproduce.mismatch` if the bundle does not follow from its evidence, and
    `reproduce.other-releases` if that cannot be told with the installed releases.
    """
    source, destination = None if run is None else path_or_url(run), None if output is None else Output.of(output)
    return rebuild(Request(path_or_url(bundle), trust, source, destination, fetch_releases), progress)
