"""Comparing a folder, as it was downloaded, with the files that it must hold. Bags and deposits are both checked here.

A closed list of additions passes, and is reported as not checked: other tools' files and folders, public keys, and
timestamp requests and replies. Any other addition fails, as does every listed file that is changed or missing.
"""

from __future__ import annotations

import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from evibag.bundle.archive.accidents import EXPLAINED_UP_TO, Accident, accident, plain_name, renamed_to
from evibag.bundle.codes import Code
from evibag.bundle.evidence.places import tool_of
from evibag.cas.base.digest import Blob, digest_of_chunks
from evibag.cas.base.errors import EvibagError, first_few, shown
from evibag.cas.base.streams import read_chunks
from evibag.cas.base.tree import Tree, is_relative_path

_OLD_HUB_CACHE = ".huggingface"
"""Where early releases of huggingface_hub kept what is now in `.cache/`."""
_KEY_FILE_BYTES = 1 << 20
_KEY_FILE_NAME = re.compile(r"[^.]+|.+\.(?:pub|pem|keys?|txt)", re.IGNORECASE)
_PEM_KEY = re.compile(rb"-----BEGIN PUBLIC KEY-----[\w+/=\s]+-----END PUBLIC KEY-----")
_SSH_KEY = re.compile(rb"(?:^|\s)(?:sk-)?(?:ssh|ecdsa)-[\w.@-]+\s+AAAA[\w+/]{40}")


class Difference(NamedTuple):
    """One way in which a folder differs from its list, such as "a.txt is missing", with the cause if that shows."""

    fact: str
    accident: Accident | None = None

    def __str__(self) -> str:
        return f"{self.fact}: {self.accident.cause}" if self.accident else self.fact

    def error(self) -> EvibagError:
        """Return the error for this difference alone."""
        return Code.BUNDLE_DAMAGED(f"{self}.", self.accident.remedy if self.accident else None)


def _size_of(tree: Tree, path: str) -> int | None:
    """Return the size of the regular file at `path`, or None if there is none."""
    status = tree.status(path) if is_relative_path(path) else None
    return status.st_size if status and stat.S_ISREG(status.st_mode) else None


def first_bytes(tree: Tree, path: str, most: int) -> bytes:
    """Return up to `most` bytes of the regular file at `path`, or none if there is no such file."""
    if _size_of(tree, path) is None or (opened := tree.open(path)) is None:
        return b""
    with open(opened[0], "rb") as file:
        return file.read(most)


def _digest_of_file(tree: Tree, path: str) -> str | None:
    if (opened := tree.open(path)) is None:
        return None
    with open(opened[0], "rb"):
        return digest_of_chunks(read_chunks(opened[0]))


def _holds_only_public_keys(data: bytes) -> bool:
    """True if the text has a public key in PEM or OpenSSH form, and nothing else but comments."""
    rest, pem_keys = _PEM_KEY.subn(b"", data.removeprefix(b"\xef\xbb\xbf"))
    lines = [line for line in map(bytes.strip, rest.splitlines()) if line and not line.startswith(b"#")]
    return bool(pem_keys or lines) and all(map(_SSH_KEY.search, lines))


def _belongs_to_a_tool(path: str) -> bool:
    return path == _OLD_HUB_CACHE or bool(tool_of(path))


def missing(tree: Tree, path: str, prefix: str = "") -> Difference:
    """Describe the absence of `prefix + path`, naming a file in the same folder that has nearly its name."""
    beside = sorted(name for name, _ in tree.walk((prefix + path).rpartition("/")[0], enter=lambda _: False))
    alike = (name.removeprefix(prefix) for name in beside if plain_name(name) == plain_name(prefix + path))
    return Difference(f"{path} is missing", next((renamed_to(name) for name in alike if name != path), None))


class ReceivedFolder(NamedTuple):
    """The files under `prefix` in a tree. `prefix` is empty or ends in a slash, and other paths are relative to it."""

    tree: Tree
    prefix: str = ""

    def changed(self, path: str, digest: str | None, size: int) -> Difference:
        """Describe a file that is known not to have this digest and size."""
        found = _size_of(self.tree, self.prefix + path) or 0
        data = first_bytes(self.tree, self.prefix + path, found) if found <= EXPLAINED_UP_TO else None
        return Difference(f"{path} was changed", accident(digest, data, (found, size)))

    def additions(self, listed: Collection[str]) -> tuple[list[str], tuple[str, ...]]:
        """Return the paths that are not `listed`: those that fail, and those that pass unchecked.

        A tool's folder is not entered, and is named once, with a final slash.
        """
        refused, passed = [], []
        walk = self.tree.walk(self.prefix.rstrip("/"), enter=lambda path: not _belongs_to_a_tool(path))
        for path in sorted(path for full, _ in walk if (path := full.removeprefix(self.prefix)) not in listed):
            if _belongs_to_a_tool(path):
                status = self.tree.status(self.prefix + path)
                passed.append(f"{path}/" if status and stat.S_ISDIR(status.st_mode) else path)
            elif self._is_key_or_timestamp(path):
                passed.append(path)
            else:
                refused.append(path)
        return refused, tuple(passed)

    def _is_key_or_timestamp(self, path: str) -> bool:
        if (size := _size_of(self.tree, self.prefix + path)) is None:
            return False
        if path.lower().endswith((".tsq", ".tsr")):
            return True
        # The name counts too, because a script can be made to look like a line of `allowed_signers`.
        may_be_keys = size <= _KEY_FILE_BYTES and _KEY_FILE_NAME.fullmatch(path.rpartition("/")[2])
        return bool(may_be_keys) and _holds_only_public_keys(first_bytes(self.tree, self.prefix + path, size))

    def faults(self, files: Iterable[tuple[str, Blob]]) -> tuple[list[Difference], dict[str, Blob]]:
        """Check each file against its digest and size. Return the changes, and the files that are missing."""
        changes, absent = [], {}
        for path, listed in files:
            if (opened := self.tree.open(self.prefix + path)) is None:
                absent[path] = listed
                continue
            descriptor, status = opened
            with open(descriptor, "rb"):
                if status.st_size != listed.size or digest_of_chunks(read_chunks(descriptor)) != listed.digest:
                    changes.append(self.changed(path, *listed))
        return changes, absent

    def missing_and_added(self, absent: Mapping[str, Blob], added: list[str]) -> list[Difference]:
        """Describe missing and added files. One that has a missing file's bytes, or nearly its name, explains it."""
        by_name, by_size = {plain_name(path): path for path in added}, defaultdict(list)
        for path in added:
            by_size[_size_of(self.tree, self.prefix + path)].append(path)

        @cache
        def by_digest(size: int) -> dict[str | None, str]:
            return {_digest_of_file(self.tree, self.prefix + path): path for path in by_size[size]}

        found, explained = [], set()
        for path, listed in absent.items():
            other = by_name.get(plain_name(path)) or by_digest(listed.size).get(listed.digest)
            found.append(Difference(f"{path} is missing", renamed_to(other) if other else None))
            explained.add(other)
        return found + [Difference(f"{shown(path)} was added") for path in added if path not in explained]


def refusal(heading: str, differences: list[Difference], remedy: str) -> EvibagError:
    """Return the error that lists `differences`, with each cause's remedy, and `remedy` if one shows no cause."""
    remedies = dict.fromkeys(each.accident.remedy if each.accident else remedy for each in differences)
    lines = [heading, *first_few([str(each) for each in differences])]
    return Code.BUNDLE_DAMAGED("\n  ".join(lines), "\n  ".join(remedies))
