"""A command in a message. Pasted into a shell, it gives back exactly these words."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable

from evibag.cas.base.named_files import StrPath


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # A control character would act on the terminal. bash, zsh and POSIX.1-2024 shells read this form.
    escaped = "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{escaped}'"


def as_argument(path: StrPath) -> str:
    """So that a name is not taken for a flag."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") and text != "-" else text


def pasteable(words: Iterable[str]) -> str:
    return " ".join(map(_quoted, words))
