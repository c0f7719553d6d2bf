"""A fingerprint of a stage's code: its module, every module of ours that it imports, and their data files.

Imports are read from the source, so nothing is loaded and imports inside functions count too. A
module's data files are those in the `data/` folder beside it whose names begin with its own.
"""

from __future__ import annotations

import os
import re
from functools import cache
from pathlib import Path

from cas.digest import digest_of, hex_of

ROOT = Path(__file__).resolve().parents[1]

_IMPORT = re.compile(
    rb"^ *(?:from ((?:cas|stages)\b[\w.]*) import (\([^)]*\)|.*)|import ((?:cas|stages)\b[\w.]*))", re.MULTILINE
)


@cache
def _listing(folder: str) -> frozenset[str]:
    path = f"{ROOT}/{folder}"
    return frozenset(os.listdir(path)) if os.path.isdir(path) else frozenset()


def _file_of(module: str) -> str | None:
    folder, _, name = module.replace(".", "/").rpartition("/")
    if f"{name}.py" in _listing(folder):
        return f"{folder}/{name}.py"
    return f"{folder}/{name}/__init__.py".lstrip("/") if name in _listing(folder) else None


@cache
def _read(module: str) -> tuple[dict[str, str], frozenset[str]]:
    """The digests of one module's own files, and the modules that it may import."""
    file = _file_of(module)
    if file is None:
        return {}, frozenset()
    folder, _, name = file.rpartition("/")
    data_files = [f"{folder}/data/{found}" for found in _listing(f"{folder}/data") if found.startswith(name[:-2])]
    contents = {path: (ROOT / path).read_bytes() for path in (file, *data_files)}
    imported = {module.rpartition(".")[0]} - {""}
    for package, names, plain in _IMPORT.findall(contents[file]):
        imported.add((package or plain).decode())
        imported.update(f"{package.decode()}.{word}" for word in re.findall(r"\b[a-z_]\w*", names.decode()))
    return {path: hex_of(digest_of(data))[:16] for path, data in contents.items()}, frozenset(imported)


@cache
def fingerprint(module: str) -> dict[str, str]:
    """Digests by path, for every file that `module` is made of."""
    files, seen, pending = {}, {module}, [module]
    while pending:
        own, imported = _read(pending.pop())
        files.update(own)
        pending += imported - seen
        seen |= imported
    return dict(sorted(files.items()))
