"""Fuzz one parser with atheris, which is not in the lock file.

pip install atheris
python -m tests.faults.fuzz TARGET SECONDS

The targets are those of `parsers.py`, `source_parsers.py` and `catalogue_parsers.py`.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["evibag"]):
    from evibag.cas.base.errors import EvibagError
    from tests.faults import catalogue_parsers, parsers, source_parsers

TOKENS = ["null", "true", "[]", "{}", "-1", "1e999", "NaN", "0.5", "9" * 30, r"\\ud800", r"\\u0000", "../"]


def main(name, seconds):
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    (folder / "sources").mkdir()
    targets = parsers.targets(folder) | source_parsers.targets(folder / "sources") | catalogue_parsers.targets()
    target, seeds = targets[name]
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    (folder / "tokens").write_text("".join(f'"{token}"\n' for token in TOKENS))

    def attempt(data):
        with suppress(EvibagError):
            target(data)

    flags = [
        f"-max_total_time={seconds}",
        f"-dict={folder}/tokens",
        f"-artifact_prefix={folder}/",
        "-timeout=10",
        "-print_final_stats=1",
    ]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], attempt)
    atheris.Fuzz()


main(*sys.argv[1:])
