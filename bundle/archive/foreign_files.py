"""Naming what a file is when it does not begin as a bundle does."""

from __future__ import annotations

import re
import stat
from itertools import product
from operator import eq
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.archive import order, ustar, zstd
from evibag.bundle.archive.accidents import plain_name, stand_in
from evibag.bundle.archive.folder_check import Difference, missing
from evibag.bundle.codes import Code
from evibag.bundle.seals.marker import NAMES
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.tree import Tree, is_relative_path

_WRAPPERS = {
    b"\x1f\x8b": ("gzip", "gunzip"),
    b"BZh": ("bzip2", "bunzip2"),
    b"\xfd7zXZ": ("xz", "unxz"),
    b"PK\x03\x04": ("zip", "unzip"),
    b"\x04\x22\x4d\x18": ("lz4", "unlz4"),
    b"LZIP": ("lzip", "lzip -d"),
    b"7z\xbc\xaf\x27\x1c": ("7-Zip", "7z x"),
}


def _differences(found: bytes, expected: bytes) -> int:
    return len(expected) - sum(map(eq, found, expected))


def _is_almost_a_first_header(head: bytes) -> bool:
    """True if the header names a bag's folder, or differs in few bytes. Size and checksum account for up to ten."""
    return any(
        head[345:].startswith(bag.encode() + b"\0") or _differences(head, ustar.header(path, 0, bag)) <= 16
        for path, bag in product(order.HEAD[:2], paths.BAGS)
        if len(head) >= ustar.BLOCK
    )


def diagnose(head: bytes) -> EvibagError:
    """The error for a file that does not begin as a bundle does, saying what its first bytes show it to be."""
    if not head:
        return Code.BUNDLE_TRUNCATED("The file is empty.")
    if _is_almost_a_first_header(head):
        return Code.BUNDLE_DAMAGED("The bundle's first tar header is damaged.")
    if _differences(head, zstd.MAGIC) == 1:
        return Code.BUNDLE_DAMAGED("The compressed bundle's first bytes are damaged.")
    for magic, (name, tool) in _WRAPPERS.items():
        if head.startswith(magic):
            return Code.NOT_A_BUNDLE(
                f"This is a {name} file.", f"If it wraps a bundle or a deposit, run `{tool}` and verify that."
            )
    if zstd.is_compressed(head):
        return Code.NOT_A_BUNDLE(
            "This was compressed with zstd or pzstd after it was exported.", "Run `zstd -d` on it, and verify that."
        )
    if found := stand_in(head):
        return Code.NOT_A_BUNDLE(f"This is not the file itself: {found.cause}.", found.remedy)
    if len(head) < ustar.BLOCK and head[:6] in (paths.ATTESTATION[:6].encode(), paths.BAGIT[:6].encode()):
        return Code.BUNDLE_TRUNCATED("The bundle is cut off in its first header.")
    if head[257:262] != b"ustar":
        return Code.NOT_A_BUNDLE("This is not a tar archive, so it is not an evidence bundle.")
    if head.startswith(b"backend/run-manifest.json\0") or b'"aptl-evidence-bundle/v1"' in head:
        return Code.NOT_A_BUNDLE(
            "This is an aptl-evidence-bundle/v1 archive, which is APTL's own format.",
            "Check it with APTL, or export the run with `evibag export`.",
        )
    if re.search(rb"evidence-(?:bundle|study)/|bagit\.txt\0|contents\.jsonl\0", head):
        return Code.NOT_A_BUNDLE(
            "This looks like a bundle that was unpacked and archived again, which changes its bytes.",
            "Untar it and run `evibag verify` on the folder, or get the original file.",
        )
    return Code.NOT_A_BUNDLE("This is a tar archive, but not an evidence bundle.")


def diagnose_folder(tree: Tree, name: Path) -> EvibagError:
    """The error for a folder that holds no envelope, saying what it seems to be."""
    entries = sorted(path for path, _ in tree.walk(enter=lambda _: False))
    names = set(map(plain_name, entries))
    if names >= set(map(plain_name, (paths.BAGIT, paths.MANIFEST, paths.INVENTORY))):
        return missing(tree, paths.ENVELOPE).error()
    if names & {paths.DEPOSITED, "study_runs.parquet"}:
        cause = missing(tree, paths.DEPOSITED).accident
        return Difference(f"{paths.DEPOSITED} is missing from the deposit {shown(name)}", cause).error()
    for entry in filter(is_relative_path, entries):
        status = tree.status(entry)
        is_folder = status and stat.S_ISDIR(status.st_mode)
        if is_folder and (tree.status(f"{entry}/{paths.DEPOSITED}") or tree.status(f"{entry}/{paths.ENVELOPE}")):
            return Code.NOT_A_BUNDLE(
                f"{shown(name)} is not an unpacked bundle or a deposit, but a folder in it seems to be.",
                f"Give that folder: {shown(name / entry)}.",
            )
    is_run = any(map(tree.status, NAMES))
    return Code.NOT_A_BUNDLE(
        f"{shown(name)} holds no {paths.ENVELOPE}, so it is not an unpacked bundle.",
        "It is a run: `evibag export` checks it." if is_run else "For a folder of bundles, give its files: FOLDER/*.",
    )
