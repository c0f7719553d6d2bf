"""Fuzz one parser with atheris, which is not in the lock file.

pip install atheris
python -m tests.faults.fuzz archive|envelope|seal|attestation|ald SECONDS
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cas", "stages"]):
    from evibag.cas.base.errors import EvibagError
    from tests.faults.parsers import targets

TOKENS = ["null", "true", "[]", "{}", "-1", "1e999", "NaN", "0.5", "9" * 30, r"\\ud800", r"\\u0000", "../"]


def main(name, seconds):
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    target, seeds = targets(folder)[name]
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
