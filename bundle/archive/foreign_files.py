"""Naming what a file is when it does not begin as a bundle does."""

from __future__ import annotations

import re
from itertools import product
from operator import eq
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.archive import order, ustar, zstd
from evibag.bundle.codes import Code
from evibag.bundle.seals.marker import NAMES
from evibag.cas.base.errors import EvibagError, shown
from evibag.cas.base.tree import Tree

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
            return Code.NOT_A_BUNDLE(f"This is a {name} file.", f"If it wraps a bundle, run `{tool}` and verify that.")
    if zstd.is_compressed(head):
        return Code.NOT_A_BUNDLE(
            "This was compressed with zstd or pzstd after it was exported.", "Run `zstd -d` on it, and verify that."
        )
    if re.match(rb"(?:\xef\xbb\xbf)?\s*<(?:!doctype|html|head|body|\?xml|error)", head[:200], re.IGNORECASE):
        return Code.NOT_A_BUNDLE(
            "This is a web page, probably an error or sign-in page that was saved in place of the bundle.",
            "Open it to see what the server said, and download the bundle again.",
        )
    if head.startswith(b"version https://git-lfs"):
        return Code.NOT_A_BUNDLE("This is a Git LFS pointer.", "Run `git lfs pull` to get the bundle.")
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
    if tree.status(paths.BAGIT) and tree.status(paths.MANIFEST) and tree.status(paths.INVENTORY):
        return Code.BUNDLE_DAMAGED(f"{paths.ENVELOPE} is missing.")
    if tree.status("study_runs.parquet"):
        return Code.BUNDLE_DAMAGED(f"{paths.DEPOSITED} is missing from the deposit {shown(name)}.")
    is_run = any(map(tree.status, NAMES))
    return Code.NOT_A_BUNDLE(
        f"{shown(name)} holds no {paths.ENVELOPE}, so it is not an unpacked bundle.",
        "It is a run: `evibag export` checks it." if is_run else "For a folder of bundles, give its files: FOLDER/*.",
    )
