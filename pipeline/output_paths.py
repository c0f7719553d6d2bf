"""Where a bundle is written: what `-o` means on every command that writes bundles."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evibag.cas.base.arguments import StrPath, names_folder
from evibag.cas.base.create_once import check_destination, is_within
from evibag.cas.base.digest import Digest, hex_of
from evibag.cas.base.errors import CasCode, shown
from evibag.cas.settings import store_path

_OTHER_SUFFIXES = (".bz2", ".gz", ".tgz", ".xz", ".zip")


def tar_suffix(compressed: bool) -> str:
    """Return the suffix of a bundle's file name."""
    return ".tar.zst" if compressed else ".tar"


def names_bundle(given: StrPath) -> bool:
    """True if an output is spelled as a bundle's file, and not as a folder."""
    return os.fspath(given).lower().endswith((".tar", ".tar.zst")) and not names_folder(given)


@dataclass(frozen=True)
class Output:
    """A bundle's file, or a folder for bundles."""

    path: Path
    is_folder: bool

    @classmethod
    def of(cls, given: StrPath, *, many: bool = False) -> Output:
        """Interpret an output: a folder if one is there, if it ends in a slash, or if there are `many` bundles."""
        is_folder = many or names_folder(given)
        if is_folder and os.path.lexists(Path(given)) and not os.path.isdir(given):
            raise CasCode.USAGE(f"{shown(given)} is a file, and {'many bundles need' if many else 'not'} a folder.")
        if many and names_bundle(given):
            raise CasCode.USAGE(
                f"{shown(given)} names one bundle, and this command writes a folder of them.",
                "Give a folder, such as -o bundles/. For one file of many runs, use `evibag study`.",
            )
        return cls(Path(given), is_folder)

    def path_for(self, root: Digest, compressed: bool) -> Path:
        """Return a bundle's path. In a folder it is named by its root, so two runs that share an ID cannot collide."""
        if not self.is_folder:
            return self.path
        return self.path / f"evidence-{hex_of(root)[:32]}{tar_suffix(compressed)}"

    def check(self, sources: Iterable[Path], compressed: bool, store: StrPath | None = None) -> None:
        """Refuse a suffix that names another format, and a path inside a source or the store."""
        path = self.path_for(Digest("sha256:"), compressed)
        check_destination(path, sources)
        suffix = path.suffix.lower()
        if suffix in _OTHER_SUFFIXES or (suffix == ".zst" and not compressed):
            raise CasCode.USAGE(
                f"The bundle would not be the {suffix} file that its name says.",
                f"Name it {tar_suffix(compressed)}. A .tar.zst is first made with --compress zstd.",
            )
        if is_within(path, store_path(store)):
            raise CasCode.OUTPUT_UNSAFE("The output would be inside the store, which is disposable.")
