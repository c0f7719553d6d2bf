"""Checking a deposit: a flat folder with the compressed study, and copies of its tables, catalogue and `about/`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.archive.accidents import stand_in
from evibag.bundle.archive.folder_check import ReceivedFolder, first_bytes, refusal
from evibag.bundle.codes import Code
from evibag.bundle.metadata.rows import Member
from evibag.cas.base.digest import Blob
from evibag.cas.base.errors import shown
from evibag.cas.base.tree import Tree

_COPIED = ("data/about/", paths.projection_path("parquet", ""), paths.projection_path("catalogue", ""))


def is_deposited(member: Member) -> bool:
    """True if a deposit holds a copy of this member of a study."""
    return member.path.startswith(_COPIED) or member.path == paths.table_path("tool_calls")


def deposited_name(member: Member) -> str:
    """The file name of a member's copy."""
    return member.path.rpartition("/")[2]


def is_deposit(path: Path) -> bool:
    """True if `path` is a folder that holds a compressed study, and is not an unpacked bundle."""
    return os.path.lexists(path / paths.DEPOSITED) and not os.path.lexists(path / paths.ENVELOPE)


def study_in(deposit: Path) -> Path:
    """Return the path of a deposit's study. Raises `EvibagError` if a pointer or an error page was saved there."""
    with Tree(deposit, links=True) as tree:
        if found := stand_in(first_bytes(tree, paths.DEPOSITED, 1024)):
            raise Code.NOT_A_BUNDLE(
                f"{shown(deposit / paths.DEPOSITED)} is not the study: {found.cause}.", found.remedy
            )
    return deposit / paths.DEPOSITED


def check_copies(deposit: Path, members: Iterable[Member]) -> tuple[str, ...]:
    """Require that the folder holds an exact copy of each member. Return the additions that pass unchecked."""
    copies = [(deposited_name(member), Blob(member.digest, member.size)) for member in members]
    with Tree(deposit, links=True) as tree:
        folder = ReceivedFolder(tree)
        changes, absent = folder.faults(copies)
        added, not_checked = folder.additions({paths.DEPOSITED, *dict(copies)})
        if differences := changes + folder.missing_and_added(absent, added):
            raise refusal(
                f"The deposit differs from the study in its {paths.DEPOSITED}, which is intact:",
                differences,
                f"Remove what was added, or make the folder again: evibag deposit {paths.DEPOSITED} NEW TRUST.",
            )
    return not_checked
