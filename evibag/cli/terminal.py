"""Captured bytes on standard output: exact in a pipe or a file, and never a control code on a terminal."""

from __future__ import annotations

import codecs
import re
import sys
from collections.abc import Iterable, Iterator

_NOT_PLAIN = re.compile(r"[^\t\n -~]+")


def _escaped(match: re.Match[str]) -> str:
    """Controls, C1 and the marks that reorder text are all among what is not printable."""
    text = match[0]
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_text(chunks: Iterable[bytes]) -> Iterator[str]:
    """A character may be split between chunks."""
    return (_NOT_PLAIN.sub(_escaped, text) for text in codecs.iterdecode(chunks, "utf-8", "backslashreplace"))


def write_captured(chunks: Iterable[bytes]) -> None:
    if sys.stdout.isatty():
        sys.stdout.writelines(as_text(chunks))
    else:
        sys.stdout.buffer.writelines(chunks)
    sys.stdout.flush()
