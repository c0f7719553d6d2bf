"""Options that several commands share."""

from __future__ import annotations

import functools
import sys
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from evibag.bundle.trust.rules import Trust
from evibag.cas.base.arguments import read_bounded
from evibag.cas.base.errors import shown

Command = Callable[..., Any]

PATH = click.Path(path_type=Path, readable=False, allow_dash=True)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
store = click.option("--store", type=PATH, help="The store's folder. Default: $EVIBAG_STORE, else your cache folder.")
passphrase_file = click.option(
    "--passphrase-file", type=PATH, help="Read the key's passphrase from this file's first line."
)


def stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def trust(command: Command) -> Command:
    """Add the TRUST flags, and pass the command one `trust` value."""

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
        return command(trust=Trust.of(keys=keys, pin=pin, pin_file=pin_file, unauthenticated=unauthenticated), **rest)

    return with_trust


def read_passphrase(file: Path) -> bytes:
    return b"".join(read_bounded(file, 1 << 16).removeprefix(BOM_UTF8).splitlines()[:1])


def passphrase_for(key: Path | None, file: Path | None) -> Callable[[], bytes]:
    """Asked only if the key needs it: the file if there is one, else a prompt at a terminal."""

    def passphrase() -> bytes:
        if file:
            return read_passphrase(file)
        if not sys.stdin.isatty():
            return b""
        return str(click.prompt(f"Passphrase for {shown(key or '')}", hide_input=True, err=True)).encode()

    return passphrase
