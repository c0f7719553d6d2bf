"""Checking a deposit: a flat folder with the compressed study, and copies of its tables, catalogue and `about/`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.archive.containers import fault_of_copy
from evibag.bundle.codes import Code
from evibag.bundle.metadata.rows import Member
from evibag.cas.base.errors import first_few, shown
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


def check_copies(tree: Tree, members: Iterable[Member]) -> None:
    """Require that the folder holds an exact copy of each member, and no other file but those that a hub adds."""
    found, expected = [], {paths.DEPOSITED, ".gitattributes"}
    for member in members:
        expected.add(name := deposited_name(member))
        if fault := fault_of_copy(tree, name, member):
            found.append(f"{name} {fault}")
    added = sorted(path for path, _ in tree.walk() if path not in expected and not path.startswith(".cache/"))
    if found := found + [f"{shown(path)} was added" for path in added]:
        heading = f"The deposit differs from the study in its {paths.DEPOSITED}, which is intact:"
        raise Code.BUNDLE_DAMAGED(
            "\n  ".join([heading, *first_few(found)]),
            f"Remove what was added, or make the folder again: evibag deposit {paths.DEPOSITED} NEW TRUST.",
        )
