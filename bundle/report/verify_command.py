"""Verifying bundles and printing the outcome, for both `evibag verify` and the standalone verifier."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from evibag.bundle.reader.verifying import verify
from evibag.bundle.report.words import counted, verified_json, verified_line, verified_lines
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.errors import EvibagError, error_lines, exit_code_of, shown
from evibag.cas.base.streams import Progress, silent


def verify_each(
    bundles: Sequence[Path],
    trust: Trust,
    trust_source: Sequence[Path],
    *,
    deep: bool,
    as_json: bool,
    progress: Callable[[], AbstractContextManager[Progress]] = lambda: nullcontext(silent),
) -> int:
    """Return the exit code. One bad bundle does not stop the rest."""
    many, results, errors = len(bundles) > 1, [], []
    for path in bundles:
        try:
            with progress() as shows:
                verified = verify(path, trust, trust_source=trust_source, deep=deep, progress=shows)
        except EvibagError as error:
            errors.append(error)
            print(*error_lines(error, shown(path) if many else None), sep="\n", file=sys.stderr)
            results.append({"path": str(path), "run_id": None, "error": error.as_json()})
            lines = [f"Failed {shown(path)} [{error.code}]"] if many else []
        else:
            results.append(verified_json(str(path), verified))
            lines = [verified_line(shown(path), verified)] if many else verified_lines(shown(path), verified)
        if lines and not as_json:
            print(*lines, sep="\n", flush=True)
    if as_json:
        print(json.dumps({"results": results} if many else results[0]))
    elif many:
        print(f"{len(bundles) - len(errors):,} of {counted(len(bundles), 'bundle')} passed; {len(errors):,} failed.")
    return exit_code_of(errors)
