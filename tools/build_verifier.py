"""Build the standalone verifier from the product's own source: `python -m tools.build_verifier OUT.pyz`.

It holds the modules that `stages.bundle.standalone` imports, and rfc8785 with its licence. The
same sources give the same bytes.
"""

from __future__ import annotations

import sys
import zipfile
from importlib import metadata
from pathlib import Path

from pipeline.fingerprint import ROOT, fingerprint

ENTRY = "stages.bundle.standalone"
MAIN = f"""import sys

if sys.version_info < (3, 11):
    sys.stderr.write("evibag-verify needs Python 3.11 or later.\\n")
    sys.exit(4)

from {ENTRY} import main

main()
"""


def contents() -> dict[str, bytes]:
    files = {path: (ROOT / path).read_bytes() for path in (*fingerprint(ENTRY), "LICENSE")}
    for file in metadata.files("rfc8785") or ():
        if file.suffix == ".py" or file.name.startswith("LICENSE"):
            files[f"rfc8785/{file.name}"] = file.read_binary()
    return files | {"__main__.py": MAIN.encode()}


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
