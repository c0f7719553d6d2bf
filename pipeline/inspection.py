"""What a bundle says of itself. Its integrity is checked, and nothing is authenticated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cas.create_once import check_destination, is_within, publish_bytes
from cas.errors import CasCode, attempting, shown
from cas.streams import Progress, silent
from stages.bundle.opening import open_bundle
from stages.bundle.reader import Bundle
from stages.bundle.rows import LimitationRow
from stages.bundle.trust import INTEGRITY_ONLY, StrPath
from stages.bundle.verifier import Verified

_EXAMPLES = 5


@dataclass(frozen=True)
class Holding:
    role: str
    files: int
    size: int


@dataclass(frozen=True)
class Check:
    """One entry of `data/validation.json`."""

    check: str
    description: str
    status: str
    contract: str | None = None
    passed: int = 0
    failed: int = 0
    not_run: int = 0
    reason: str | None = None


@dataclass(frozen=True)
class Inspection:
    verified: Verified
    compressed: bool
    holdings: tuple[Holding, ...]
    checks: tuple[Check, ...]
    examples: Mapping[str, list[LimitationRow]]
    """The first few limitations of each code."""


def summarize(bundle: Bundle) -> Inspection:
    files, sizes = Counter[str](), Counter[str]()
    for member in bundle.members():
        files[member.role] += 1
        sizes[member.role] += member.size
    examples: dict[str, list[LimitationRow]] = {}
    for row in bundle.limitations():
        if len(examples.setdefault(row.code, [])) < _EXAMPLES:
            examples[row.code].append(row)
    holdings = tuple(Holding(role, files[role], sizes[role]) for role in sorted(files))
    checks = tuple(Check(**check) for check in bundle.validation()["checks"])
    return Inspection(bundle.verified, bundle.compressed, holdings, checks, examples)


def _check_page_destination(page: Path, bundle: Path) -> None:
    if page == Path("-"):
        raise CasCode.USAGE("The page is written to a file, not to standard output.", "Give --html a file name.")
    check_destination(page)
    with attempting(f"write {shown(page)}"):
        if is_within(page, bundle):
            raise CasCode.OUTPUT_UNSAFE(
                f"{shown(page)} is inside the unpacked bundle, which would then fail verification.",
                "Choose a place outside it.",
            )


def inspect(bundle: StrPath, *, html: StrPath | None = None, progress: Progress = silent) -> Inspection:
    """Describe a bundle without a trust input. Use `verify` before relying on any of it.

        evibag.inspect("run.tar", html="run.html")

    `html` names a new file for a self-contained page about the bundle.
    """
    if html is not None:
        _check_page_destination(Path(html), Path(bundle))
    with open_bundle(bundle, INTEGRITY_ONLY, progress=progress) as opened:
        found = summarize(opened)
        if html is not None:
            from pipeline.page.assembly import render

            progress("Writing the page", 0, None)
            publish_bytes(Path(html), render(opened, found))
        return found
