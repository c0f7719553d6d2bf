"""The arguments and options that several commands share."""

from __future__ import annotations

import functools
import sys
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import path_or_url, read_bounded
from evibag.cas.base.errors import shown

Command = Callable[..., Any]

PATH = click.Path(path_type=Path, readable=False, allow_dash=True)
OUTPUT = click.Path(readable=False)
"""An output stays text, since a `Path` would lose the final slash that makes it a folder."""
BUNDLE = click.types.FuncParamType(path_or_url)
"""A bundle's path or http(s) URL."""

bundle = click.argument("bundle", type=BUNDLE)
bundles = click.argument("bundles", nargs=-1, required=True, type=BUNDLE, metavar="BUNDLE...")
sources = click.argument("sources", nargs=-1, required=True, type=BUNDLE, metavar="SOURCE...")
new_file = click.option("-o", "--output", required=True, metavar="PATH", help="A new file, or a folder to put it in.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
store = click.option("--store", type=PATH, help="The store's folder. Default: $EVIBAG_STORE, else your cache folder.")
allow = click.option("--allow", multiple=True, metavar="CODE", help="A limitation that --strict accepts. Repeatable.")
passphrase_file = click.option(
    "--passphrase-file", type=PATH, help="Read the key's passphrase from this file's first line."
)


_EXPORT_FLAGS = (
    click.option(
        "-p",
        "--projection",
        "projections",
        multiple=True,
        metavar="FORMAT[@VERSION]",
        help="Add jsonl, parquet or ocsf. Repeat it, or use commas.",
    ),
    click.option(
        "--key", type=PATH, help="Sign with this private key, or with the key in ssh-agent that has this .pub."
    ),
    passphrase_file,
    click.option(
        "--withheld",
        type=click.Choice(["include", "omit"], False),
        help="What to do with withheld files, which may reveal ground truth.",
    ),
    click.option(
        "--omit",
        multiple=True,
        metavar="CLASS",
        help="Leave out withheld, undeclared, all content, or a sensitivity and all that is stricter. Repeatable.",
    ),
    click.option("--omit-path", multiple=True, metavar="GLOB", help="Leave out these paths of the run. Repeatable."),
    click.option(
        "--compress",
        type=click.Choice(["none", "zstd"], False),
        default="none",
        help="The root is the same either way.",
    ),
    click.option("--strict", is_flag=True, help="Publish nothing, and exit 5, if there is a limitation."),
    allow,
    click.option(
        "--recheck", is_flag=True, help="Hash the source and run every stage again; fail if an output differs."
    ),
    click.option("--attestation", type=PATH, help="The run's attestation, if it is not RUN.dsse.json."),
    click.option(
        "--jobs", type=click.IntRange(1), metavar="N", help="How many processes to use. Default: one for each core."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Export on this Dask scheduler's workers."),
    store,
    as_json,
)


def export_flags(command: Command) -> Command:
    """Add the flags that `export`, `plan` and `study` have in common."""
    for flag in reversed(_EXPORT_FLAGS):
        command = flag(command)
    return command


def trust(command: Command, *, required: bool = True) -> Command:
    """Add `--trust`, `--pin`, `--pin-file` and `--unauthenticated`, and pass them to the command as one `Trust`.

    Unless one is `required`, giving none of them means `--unauthenticated`.
    """

    @click.option(
        "--trust",
        "keys",
        type=PATH,
        multiple=True,
        metavar="KEY.pub",
        help="Rely on a signature by this key. Repeatable.",
    )
    @click.option(
        "--pin", multiple=True, metavar="sha256:...", help="Rely on this digest: a run's seal.json, or a bundle's root."
    )
    @click.option("--pin-file", type=PATH, help="Rely on any digest in this sha256sum-style file.")
    @click.option("--unauthenticated", is_flag=True, help="Check integrity only.")
    @functools.wraps(command)
    def with_trust(
        keys: tuple[Path, ...], pin: tuple[str, ...], pin_file: Path | None, unauthenticated: bool, **rest: Any
    ) -> Any:
        unauthenticated |= not (required or keys or pin or pin_file)
        return command(trust=Trust.of(keys=keys, pin=pin, pin_file=pin_file, unauthenticated=unauthenticated), **rest)

    return with_trust


optional_trust = functools.partial(trust, required=False)


def read_passphrase(file: Path) -> bytes:
    """Return the file's first line, without a byte-order mark or a line end."""
    return b"".join(read_bounded(file, 1 << 16).removeprefix(BOM_UTF8).splitlines()[:1])


def passphrase_for(key: Path | None, file: Path | None) -> Callable[[], bytes]:
    """Return a function that is called only if the key is encrypted. It reads `file`, or else prompts at a terminal."""

    def passphrase() -> bytes:
        if file:
            return read_passphrase(file)
        if not sys.stdin.isatty():
            return b""
        return str(click.prompt(f"Passphrase for {shown(key or '')}", hide_input=True, err=True)).encode()

    return passphrase
