"""Build the standalone verifier from the product's own source: `python -m tools.build_verifier OUT.pyz`.

It holds the modules that its entry point imports, and nothing else. The same sources give the same bytes.
"""

from __future__ import annotations

import sys
import zipfile
from pathlib import Path

from evibag.pipeline.fingerprint import sources

LICENCE = Path(__file__).resolve().parents[1] / "LICENSE"
ENTRY = "evibag.bundle.verify_command"
MAIN = f"""import sys

if sys.version_info < (3, 11):
    sys.stderr.write("evibag-verify needs Python 3.11 or later.\\n")
    sys.exit(4)

from {ENTRY} import main

main()
"""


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
