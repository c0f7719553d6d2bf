"""Reading files that the user named."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from evibag.cas.base.arguments import refuse_secret
from evibag.cas.base.errors import CasCode, attempting, shown

StrPath = str | os.PathLike[str]


def open_named(path: Path) -> BinaryIO:
    """Open a file that the user named. Links are followed here: the user chose the path."""
    refuse_secret(path)
    with attempting(f"read {shown(path)}"):
        try:
            return path.open("rb")
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(path):
                raise CasCode.NOT_FOUND(
                    f"{shown(path)} is a symbolic link that leads nowhere.", "Restore, fetch or mount its target."
                ) from None
            raise CasCode.NOT_FOUND(f"There is no file {shown(path)}.") from None
        except IsADirectoryError:
            raise CasCode.NOT_FOUND(f"{shown(path)} is a folder, and a file is needed.", "Name a file in it.") from None


def read_bounded(path: Path, limit: int) -> bytes:
    """Read a whole file that the user named, refusing one of more than `limit` bytes."""
    with open_named(path) as file, attempting(f"read {shown(path)}"):
        if os.fstat(file.fileno()).st_size <= limit and len(data := file.read(limit + 1)) <= limit:
            return data
    raise CasCode.LIMIT(
        f"{shown(path)} is larger than the limit of {limit:,} bytes.", "Check that it is the right file."
    )


def one_or_many(given: StrPath | Iterable[StrPath]) -> list[StrPath]:
    paths = [given] if isinstance(given, str | os.PathLike) else list(given)
    for path in paths:
        refuse_secret(path)
    return paths


def names_folder(output: StrPath) -> bool:
    """What `-o` means on every command: a folder to put the result in, if it is one or ends in `/`."""
    return os.fspath(output).endswith("/") or os.path.isdir(output)
