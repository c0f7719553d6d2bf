"""The `verify` command: its output, which `evibag verify` uses too, and the command line of `evibag-verify.pyz`."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from evibag.bundle.metadata.limitations import allowed_codes
from evibag.bundle.reader.verifying import verify
from evibag.bundle.report.words import counted, verified_json, verified_line, verified_lines
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import StrPath, path_or_url, screen, unplaced
from evibag.cas.base.errors import CasCode, EvibagError, error_lines, exit_code_of, reader_left, shown, unforeseen
from evibag.cas.base.streams import Progress, silent

_BEFORE_A_BUNDLE = ("--unauthenticated", "--deep", "--json", "--strict", "--follows", "--", "-")
"""The words with a leading dash that a bundle's URL may follow."""


def verify_each(
    bundles: Sequence[StrPath],
    trust: Trust,
    trust_source: Sequence[Path],
    *,
    deep: bool,
    follows: StrPath | None,
    signers: int | None,
    strict: bool,
    allow: Sequence[str],
    as_json: bool,
    progress: Callable[[], AbstractContextManager[Progress]] = lambda: nullcontext(silent),
) -> int:
    """Verify each bundle, print the results, and return the exit code. A failure does not stop the others."""
    # A mistake in these flags is reported once, and not for each bundle.
    trust = trust.with_signers(signers)
    allowed_codes(strict, allow)
    check = partial(verify, trust_source=trust_source, deep=deep, follows=follows, strict=strict, allow=allow)
    many, results, errors = len(bundles) > 1, [], []
    for path in bundles:
        try:
            with progress() as report:
                verified = check(path, trust, progress=report)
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="evibag-verify.pyz",
        description="Check every byte of an evidence bundle, offline.",
        epilog="Exit codes: 0 verified; 1 failed; 2 usage; 3 trust not established; 4 the environment failed; "
        "5 --strict met a limitation.",
    )
    add = parser.add_argument
    add("bundles", nargs="+", type=path_or_url, metavar="BUNDLE", help="a tar, a compressed tar, a folder, a URL, or -")
    add("--trust", action="append", default=[], metavar="KEY.pub", help="rely on this key (needs cryptography)")
    add("--pin", action="append", default=[], metavar="sha256:...", help="rely on this root")
    add("--pin-file", metavar="FILE", help="rely on any root in this file")
    add("--unauthenticated", action="store_true", help="check integrity only")
    add(
        "--trust-source",
        action="append",
        default=[],
        type=Path,
        metavar="KEY.pub",
        help="also check the run's attestation",
    )
    add("--deep", action="store_true", help="also check documents against their schemas (needs jsonschema-rs)")
    add("--follows", type=path_or_url, metavar="STUDY", help="also prove a study's history against this version")
    add("--signers", type=int, metavar="N", help="require signatures by N different trusted keys")
    add("--strict", action="store_true", help="exit 5 if the bundle, or a run of a study, has a limitation")
    add("--allow", action="append", default=[], metavar="CODE", help="a limitation that --strict accepts")
    add("--json", action="store_true", help="print one JSON object")
    return parser


def main() -> None:
    """Run the standalone verifier on `sys.argv`, and exit."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        screen(sys.argv[1:], lambda word: not word.startswith("-") or word in _BEFORE_A_BUNDLE)
        given, extra = _parser().parse_known_args()
        if extra:
            raise CasCode.USAGE(unplaced(extra))
        trust = Trust.of(
            keys=given.trust, pin=given.pin, pin_file=given.pin_file, unauthenticated=given.unauthenticated
        )
        checks = {name: getattr(given, name) for name in ("deep", "follows", "signers", "strict", "allow")}
        sys.exit(verify_each(given.bundles, trust, given.trust_source, as_json=given.json, **checks))
    except BrokenPipeError:
        sys.exit(reader_left())
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        failure = error if isinstance(error, EvibagError) else unforeseen(error)
    print(*error_lines(failure), sep="\n", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"error": failure.as_json()}))
    sys.exit(failure.exit_code)
