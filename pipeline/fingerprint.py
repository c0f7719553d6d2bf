"""A fingerprint of a stage's code: its module, every module of its package that it imports, and their data files.

Imports are read from the source, so nothing is loaded and imports inside functions count too. A module's
data files are those in the `data/` folder beside it whose names begin with its own. It fails closed: a
module without source is an error.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from importlib.util import resolve_name
from typing import NamedTuple

from evibag.cas.base.digest import digest_of, hex_of
from evibag.cas.base.errors import CasCode

# These only word failures, and a failure is never an output.
_WORDING = ("/codes.py", "/errors.py")
_RELATIVE = re.compile(rb"from[\s\\]*\.")


class _Module(NamedTuple):
    files: dict[str, bytes]
    imports: frozenset[str]


@cache
def _listing(folder: str) -> dict[str, Traversable]:
    above, _, name = folder.rpartition("/")
    place = _listing(above).get(name) if above else resources.files(name)
    return {entry.name: entry for entry in place.iterdir()} if place and place.is_dir() else {}


@cache
def _file_of(module: str) -> str | None:
    path = module.replace(".", "/")
    folder, _, name = path.rpartition("/")
    if folder and f"{name}.py" in _listing(folder):
        return f"{path}.py"
    return f"{path}/__init__.py" if "__init__.py" in _listing(path) else None


def _parsed(source: bytes, top: str) -> ast.Module:
    """Parsing every module whole would add a third to a warm export, so it stops where no import of ours can follow."""
    last = source.rfind(b"import")
    while last >= 0:
        # Its paragraph. A blank line can fall inside an import only among the names in brackets.
        start, end = source.rfind(b"\n\n", 0, last) + 1, source.find(b"\n\n", last) + 1 or len(source)
        if top.encode() in source[start:end] or _RELATIVE.search(source, start, end):
            with suppress(SyntaxError):
                return ast.parse(source[:end])
            return ast.parse(source)
        last = source.rfind(b"import", 0, start)
    return ast.Module([], [])


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield child
            if not isinstance(child, ast.Import | ast.ImportFrom):
                yield from _statements(child)


def _imports(source: bytes, package: str) -> Iterator[str]:
    """The modules that the source imports from its own top package."""
    top = package.partition(".")[0]
    for node in _statements(_parsed(source, top)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.partition(".")[0] == top)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            if base.partition(".")[0] == top:
                yield base
                if _listing(base.replace(".", "/")):
                    yield from filter(_file_of, (f"{base}.{alias.name}" for alias in node.names))


@cache
def _read(module: str) -> _Module:
    file = _file_of(module)
    if file is None:
        raise CasCode.NO_SOURCE_CODE(f"The source of {module} cannot be found.")
    folder, _, name = file.rpartition("/")
    if file == f"{module}/__init__.py":
        # The top package only names the API, all of which it would seem to import.
        return _Module({}, frozenset())
    source, data = _listing(folder)[name].read_bytes(), _listing(f"{folder}/data")
    files = {f"{folder}/data/{found}": data[found].read_bytes() for found in data if found.startswith(name[:-2])}
    imports = {module.rpartition(".")[0], *_imports(source, folder.replace("/", "."))}
    return _Module({file: source} | files, frozenset(imports))


def sources(module: str) -> dict[str, bytes]:
    """Every file that `module` is made of, by path."""
    files, seen, pending = {}, {module}, [module]
    while pending:
        own, imported = _read(pending.pop())
        files.update(own)
        pending += imported - seen
        seen |= imported
    return dict(sorted(files.items()))


@cache
def _short_digest(data: bytes) -> str:
    return hex_of(digest_of(data))[:16]


@cache
def fingerprint(module: str) -> dict[str, str]:
    """Digests by path within the top package, for every file that can change what `module` computes."""
    files = sources(module).items()
    return {path.partition("/")[2]: _short_digest(data) for path, data in files if not path.endswith(_WORDING)}
