"""The command line of `evibag-verify.pyz`: `evibag verify`, with nothing installed."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from evibag.bundle.report.verify_command import verify_each
from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import screen, unplaced
from evibag.cas.base.errors import CasCode, EvibagError, error_lines, reader_left, unforeseen


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="evibag-verify.pyz",
        description="Check every byte of an evidence bundle, offline.",
        epilog="Exit codes: 0 verified; 1 failed; 2 usage; 3 trust not established; 4 the environment failed.",
    )
    add = parser.add_argument
    add("bundles", nargs="+", type=Path, metavar="BUNDLE", help="a tar, a compressed tar, an unpacked folder, or -")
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
    add("--json", action="store_true", help="print one JSON object")
    return parser


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        screen(sys.argv[1:])
        given, extra = _parser().parse_known_args()
        if extra:
            raise CasCode.USAGE(unplaced(extra))
        trust = Trust.of(
            keys=given.trust, pin=given.pin, pin_file=given.pin_file, unauthenticated=given.unauthenticated
        )
        sys.exit(verify_each(given.bundles, trust, given.trust_source, deep=given.deep, as_json=given.json))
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
