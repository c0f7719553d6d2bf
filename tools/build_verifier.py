"""Build the standalone verifier from the product's own source: `python -m tools.build_verifier OUT.pyz`.

It holds the modules that its entry point imports, and nothing else. The same sources give the same bytes.
"""

from __future__ import annotations

import ast
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LICENCE = ROOT / "LICENSE"
ENTRY = "evibag.bundle.verify_command"
MAIN = f"""import sys

if sys.version_info < (3, 11):
    sys.stderr.write("evibag-verify needs Python 3.11 or later.\\n")
    sys.exit(4)

from {ENTRY} import main

main()
"""


def _imported_by(source: bytes) -> Iterator[str]:
    """Yield each name that the source may import as a module, anywhere in it."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def sources(module: str) -> dict[str, bytes]:
    """Return, by path, a module of evibag, all of ours that it imports, and their files in `data/` folders."""
    files: dict[str, bytes] = {}
    pending = {module}
    while pending:
        name = pending.pop()
        if not name.startswith("evibag."):
            continue
        pending.add(name.rpartition(".")[0])
        for path in (Path(name.replace(".", "/") + ending) for ending in (".py", "/__init__.py")):
            if (ROOT / path).is_file() and str(path) not in files:
                files[str(path)] = (ROOT / path).read_bytes()
                pending.update(_imported_by(files[str(path)]))
                data = (ROOT / path).parent.glob(f"data/{path.stem}.*")
                files |= {str(file.relative_to(ROOT)): file.read_bytes() for file in data}
    return files


def contents() -> dict[str, bytes]:
    own = {"__main__.py": MAIN.encode(), "evibag/__init__.py": b"", "LICENSE": LICENCE.read_bytes()}
    return sources(ENTRY) | own


def build(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(b"#!/usr/bin/env python3\n")
        with zipfile.ZipFile(file, "w") as archive:
            for name, data in sorted(contents().items()):
                archive.writestr(zipfile.ZipInfo(name), data)
    path.chmod(0o755)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
