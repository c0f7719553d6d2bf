"""Comparing a rebuilt bundle with its original, and deciding what a difference shows.

A bundle is accused only if it was rebuilt under the profile, the revision and the releases that it
records. Nothing here knows which graph rebuilt it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.comparing import compare_members
from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.metadata.rows import parse_members
from evibag.bundle.profiles.registry import BUNDLE_V1, RULES
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.verifier.one_pass import Verified
from evibag.cas.base.arguments import as_argument, pasteable
from evibag.cas.base.errors import CasCode, EvibagError, Exit, first_few, unforeseen
from evibag.cas.results import Result
from evibag.pipeline.executor import Executor, reading
from evibag.pipeline.stage_keys import release_of
from evibag.releases import fetching
from evibag.stages.values import ports

_COMMITS = {"1.0.0": "243ec2c", "2.0.0": "7328424"}
_PINNED_LIBRARIES = ("jsonschema", "jsonschema-rs", "pyarrow", "pydantic", "raes")
_ABOUT_A_SOURCE = {code.code for code in (Code.SOURCE_CHANGED, Code.SOURCE_ABSENT, CasCode.NOT_REGULAR)}
_ACCUSED = "These are the releases that it records, so the bundle does not follow from its evidence."
_ONE_OF_TWO = (
    "Either what --from names is not as it was at the export, or the bundle does not follow from its evidence. "
    "Try it without --from, and with a good copy of the run."
)
_UPGRADE = "It needs a later evibag. In a clone of evibag's repository, run: git pull && pip install ."


def _makers(executor: Executor) -> Callable[[str], Result]:
    """Tells which node made the member at a path: one that lists it, else the gatherer or the root's own."""
    made = [(reading(executor.store, result), result) for result in executor.results.values()]
    listed = {member.path: result for task, result in made for member in task.rows(ports.MEMBERS)}
    last = made[-1][1]
    gatherer = next((result for task, result in made if task.has(ports.FILES)), last)
    return lambda path: listed.get(path) or (gatherer if re.search("[0-9a-f]{64}", path) else last)


def differences(original: Bundle, executor: Executor) -> str:
    """Each member that differs, with the stage and the releases that rebuilt it."""
    made, maker_of = executor.made, _makers(executor)
    profile = parse_envelope(made.read(ports.ENVELOPE)).profile
    changes = compare_members(original.members(), parse_members(made.blocks(ports.INVENTORY), profile))
    kinds = {
        "differs": changes.changed,
        "was not rebuilt": changes.removed,
        "is new": changes.added,
        "has another row": changes.relabelled,
    }
    lines = []
    for path, how in [(path, how) for how, found in kinds.items() for path in found] or [(paths.ENVELOPE, "differs")]:
        parts = maker_of(path).parts
        behind = [f"{name} {release}" for name, release in parts.libraries.items() if name in fetching.SUPPORTED]
        lines.append(f"{path} {how} (stage {', '.join([parts.name, *behind])})")
    return "\n  ".join([f"The rebuilt root is {made.digest(ports.ENVELOPE)}, not {original.root}:", *first_few(lines)])


@contextmanager
def newer_is_no_fault() -> Iterator[None]:
    """A format or a mapping that this release does not know says nothing against the bundle."""
    try:
        yield
    except EvibagError as error:
        if error.code != Code.BUNDLE_NEWER.code:
            raise
        raise Code.OTHER_RELEASES(error.message, _UPGRADE) from None


@dataclass(frozen=True)
class Case:
    """A bundle that is being reproduced, with the names that the user gave it and its source."""

    verified: Verified
    name: Path
    source: Path | None

    def _command(self, program: str, *flags: str) -> str:
        # A root that nobody vouched for must not come back as a pin.
        trust = ["--pin", self.verified.root] if self.verified.authenticated else ["--trust", "KEY.pub"]
        source = ["--from", as_argument(self.source)] if self.source else []
        return pasteable([program, "reproduce", as_argument(self.name), *trust, *source, *flags])

    def require_a_writer(self) -> None:
        """Refuse a format or a mapping that is no longer written, and give the commands for its own release."""
        envelope = self.verified.envelope
        if envelope.profile == BUNDLE_V1:
            raise self._needs_release("1.0.0", f"its format is {BUNDLE_V1.name}")
        if "ocsf@1" in envelope.projections:
            raise self._needs_release("2.0.0", "it holds the projection ocsf@1")

    def _needs_release(self, version: str, cause: str) -> EvibagError:
        commit, folder = _COMMITS[version], f"evibag-{version.partition('.')[0]}"
        recorded = {name: self.verified.envelope.libraries.get(name, "") for name in _PINNED_LIBRARIES}
        pins = " ".join(f"{name}=={release}" for name, release in recorded.items() if fetching.is_plain(release))
        return Code.OTHER_RELEASES(
            f"The bundle is intact, but {cause}, which only evibag {version} can rebuild.",
            f"Install commit {commit} from evibag's repository, whose address or folder is REPOSITORY:\n"
            f"    git clone REPOSITORY {folder} && git -C {folder} checkout {commit}\n"
            f"    python3 -m venv {folder}/env && {folder}/env/bin/pip install ./{folder} {pins}\n"
            f"    {self._command(f'{folder}/env/bin/evibag')}",
        )

    def _remedy(self, other: fetching.Releases) -> str:
        rules = self.verified.envelope.rules or 0
        if rules > RULES:
            return _UPGRADE
        if rules < RULES:
            return (
                f"It needs the evibag whose changelog gives revision {rules}. In a clone of evibag's repository, "
                f"this finds it: git log -S'RULES = {rules}' -- bundle/profiles/registry.py"
            )
        if error := fetching.unsupported(other):
            return f"{error.message} {error.hint}"
        return f"Run it under the recorded releases: {self._command('evibag', '--fetch-releases')}"

    def verdict(self, finding: str) -> EvibagError:
        """What it shows that the bundle differs, or could not be rebuilt."""
        envelope = self.verified.envelope
        other = fetching.not_installed(envelope.libraries)
        lines = [
            f"It records {name} {release}, and {release_of(name)} is installed." for name, release in other.items()
        ]
        if envelope.rules != RULES:
            lines.append(f"It records revision {envelope.rules} of evibag's rules, and {RULES} is installed.")
        if not lines:
            return Code.NOT_REPRODUCED(finding, _ONE_OF_TWO if self.source else _ACCUSED)
        message = "\n  ".join(["The bundle is intact, but cannot be judged here.", *lines, finding])
        return Code.OTHER_RELEASES(message, self._remedy(other))

    @contextmanager
    def rebuilding(self) -> Iterator[None]:
        """A refusal inside the block counts as a difference. A fault of the machine or the source does not."""
        try:
            yield
        except EvibagError as error:
            if error.exit_code == Exit.ENVIRONMENT or (self.source and error.code in _ABOUT_A_SOURCE):
                raise
            raise self.verdict(f"It could not be rebuilt: {error.message} [{error.code}]") from None
        except (OSError, MemoryError):
            raise
        except Exception as error:
            verdict = self.verdict(f"It could not be rebuilt: {unforeseen(error).message}")
            # A fault in evibag is no ground against a bundle.
            if verdict.exit_code != Exit.ENVIRONMENT or os.environ.get("EVIBAG_DEBUG"):
                raise
            raise verdict from None
