"""The files given to `--add`. All that can be wrong with them is found before any run is exported."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.profiles import limits
from evibag.cas.base.arguments import StrPath, read_bounded
from evibag.cas.base.errors import shown
from evibag.stages.catalogue import file_set
from evibag.stages.project import parquet_tables
from evibag.stages.verify_seal.classes import secret_files

_TABLES = (*parquet_tables.BY_NAME, "tool_calls")
_RESERVED = {
    name.lower()
    for name in (*file_set.FILE_NAMES, paths.DEPOSITED, paths.ENVELOPE, *(f"{each}.parquet" for each in _TABLES))
}
_KNOWN = {name.lower(): name for name in file_set.READ_NAMES}


def _read(path: Path) -> tuple[str, bytes]:
    data, name = read_bounded(path, limits.DOCUMENT_BYTES), _KNOWN.get(path.name.lower(), path.name)
    text, names = secret_files.as_ascii(data), (name, path.resolve().name)
    if secret_files.holds_key(text) or secret_files.is_secret(names, data) or secret_files.named_as_env(names):
        raise Code.ADD_REFUSED(
            f"{shown(path)} holds a private key, or is a .env file.", "Whatever is added is published. Leave it out."
        )
    if not re.fullmatch(paths.ABOUT_NAME, name):
        raise Code.ADD_REFUSED(
            f"{shown(name)} is not a name that is safe on every system.",
            "Rename it, with up to 100 ASCII letters, digits, `_`, `-` and `.`, and neither of the last two first.",
        )
    if name.lower() in _RESERVED:
        raise Code.ADD_REFUSED(f"{shown(name)} is the name of a file that evibag writes beside it.", "Rename it.")
    return name, data


def added_files(given: Iterable[StrPath], inherited: Mapping[str, bytes]) -> dict[str, bytes]:
    """By name. Each takes the place of a source study's file of that name, in any letter case."""
    files: dict[str, tuple[str, bytes]] = {}
    for name, data in map(_read, map(Path, given)):
        if name.lower() in files:
            raise Code.ADD_REFUSED(f"Two added files are named {shown(name)}.", "Rename one, or add it once.")
        files[name.lower()] = name, data
    chosen = {name: data for name, data in inherited.items() if name.lower() not in files} | dict(files.values())
    file_set.check_about(chosen)
    return chosen
