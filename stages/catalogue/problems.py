"""What is wrong with a file that a person typed, gathered so that one message names all of it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import get_close_matches

from evibag.cas.base.errors import first_few, shown
from evibag.stages.catalogue.codes import CatalogueCode

MAX_BYTES = 256 << 10
MOST_NAMED = 50

# Listed here, since Python's own idea of a printable character changes with its release.
_NOT_TEXT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LINE_END = re.compile("\r\n|[\r\x85\u2028\u2029]")
_BLANKS = re.compile("[ \t\ufeff]+")


class Unreadable(Exception):
    """Nothing more can be learnt from the file. Its problem has been noted."""


class Problems:
    def __init__(self, file: str) -> None:
        self._file = file
        self._found: dict[tuple[int, str], None] = {}
        self._searches = 0

    def add(self, line: int | None, what: str) -> None:
        self._found[line or 0, what] = None

    def fatal(self, line: int | None, what: str) -> Unreadable:
        self.add(line, what)
        return Unreadable()

    def unknown(self, line: int | None, value: str, what: str, known: Iterable[str]) -> None:
        # Looking for a near name is slow, so it stops where the message does.
        self._searches += 1
        by_lower = {name.lower(): name for name in known} if self._searches <= MOST_NAMED else {}
        near = get_close_matches(value[:80].lower(), by_lower, 1)
        self.add(line, f"{shown(value)} is not {what}." + (f" Did you mean {by_lower[near[0]]}?" if near else ""))

    def decoded(self, data: bytes) -> str:
        if len(data) > MAX_BYTES:
            raise self.fatal(None, f"it is larger than {MAX_BYTES >> 10} KiB.")
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise self.fatal(line, "it is not UTF-8 text. Save it as UTF-8.") from None

    def prose(self, line: int | None, field: str, text: str) -> str:
        """The text with plain line ends and single spaces, and none of either around it."""
        text = _LINE_END.sub("\n", text)
        if found := _NOT_TEXT.search(text):
            self.add(line, f"{field} holds the control character U+{ord(found[0]):04X}. Remove it.")
        return "\n".join(_BLANKS.sub(" ", part).strip(" \xa0") for part in text.split("\n")).strip("\n")

    def lines(self) -> list[str]:
        ordered = sorted(self._found, key=lambda found: found[0])
        said = [f"{self._file}, line {line}: {what}" if line else f"{self._file}: {what}" for line, what in ordered]
        return first_few(said, MOST_NAMED)


def refuse(*files: Problems) -> None:
    """Raise one error for all that was found, if anything was."""
    if lines := [line for problems in files for line in problems.lines()]:
        raise CatalogueCode.INVALID("\n    ".join(["The catalogue cannot be made:", *lines]))
