"""Command-line arguments in messages: refusing a secret that was typed in place of a name, and quoting a command.

A secret is refused before any message or file name can repeat it. The name of something that exists is never refused.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from evibag.cas.base.errors import CasCode, EvibagError, attempting, shown
from evibag.cas.base.secret_text import Secret, secret_in

StrPath = str | os.PathLike[str]

_HTTP = re.compile(r"\s*(https?://)(?:[^/?#]*@)?([^?#]*)", re.IGNORECASE)
_FLAG = re.compile(r"--[a-z][a-z-]{0,30}|-[a-z]")
_BARE_KEY = re.compile(r"(?:0x)?[0-9a-fA-F]{32,}|[A-Za-z0-9+/]{42,}=+")
_FROM_A_VARIABLE = 'Give the path of a file. For text in a variable, write <(printf %s "$NAME") in its place.'
_REMEDIES = {
    Secret.KEY: _FROM_A_VARIABLE,
    Secret.TOKEN: f"{_FROM_A_VARIABLE} If it is a new file's name, give it an extension.",
    Secret.URL: "Leave them out. A bucket's credentials come from the AWS or Hugging Face settings.",
}


def _in_a_known_folder(text: str) -> bool:
    return Path(text).parent.name != "" and os.path.isdir(Path(text).parent)


def _refusal(what: str, secret: Secret) -> EvibagError:
    return CasCode.USAGE(f"{what} looks like {secret.value}, so it is neither used nor shown.", _REMEDIES[secret])


def refuse_secret(given: str | os.PathLike[str], what: str = "What was given as a path") -> None:
    """Raise a usage error if `given` looks like a secret and names nothing that exists. `what` opens the message."""
    text = os.fspath(given)
    if secret_in(text) and not os.path.lexists(text):
        new_part = Path(text).name if _in_a_known_folder(text) else text
        if secret := secret_in(new_part):
            raise _refusal(what, secret)


@dataclass(frozen=True)
class Url:
    """An http(s) URL. As text, and in place of a path, it has no credentials, query or fragment."""

    public: str
    address: str = field(repr=False)
    """The whole URL, which is only for the request."""

    def __str__(self) -> str:
        return self.public

    def __fspath__(self) -> str:
        return self.public


def path_or_url(given: StrPath) -> Path | Url:
    """Interpret the name of a bundle. Raises a usage error for a URL whose secret cannot be told from its path."""
    if isinstance(given, Url):
        return given
    if not (isinstance(given, str) and (found := _HTTP.match(given))):
        return Path(given)
    if "/" not in found[2] and "@" in given[found.end() :]:  # What looks like the host may be part of a password.
        raise CasCode.USAGE("The URL's credentials seem to hold a ? or #.", "Write those as %3F and %23.")
    refuse_secret(public := found[1] + found[2].rstrip(), "The URL")
    return Url(public, given.strip())


def refuse_key_text(given: str | os.PathLike[str], what: str = "What was given as a key's path") -> None:
    """Like `refuse_secret`, for the path of a key. There bare hex or base64 is taken for a key, not a digest."""
    refuse_secret(given, what)
    if _BARE_KEY.fullmatch(os.fspath(given)) and not os.path.lexists(given):
        raise _refusal(what, Secret.KEY)


def _require_passphrase_file(text: str) -> None:
    """Refuse a missing passphrase file. Its name may be the passphrase, so it is shown only if plainly a path."""
    if os.path.exists(text):
        return
    if _in_a_known_folder(text) or text.endswith(".txt"):
        raise CasCode.NOT_FOUND(f"There is no file {shown(text)}.")
    raise CasCode.NOT_FOUND(
        "What was given to --passphrase-file is not a file. It may be the passphrase, so it is not shown.",
        _FROM_A_VARIABLE,
    )


def screen(arguments: Sequence[str], takes_url: Callable[[str], bool]) -> None:
    """Refuse a command line that holds a secret. This comes before parsing, since a parser's errors quote words.

    A bundle's URL may have a query or credentials. `takes_url(word)` says whether one may follow that word or flag.
    """
    previous = ""
    for number, argument in enumerate(arguments, 1):
        flag, equals, value = argument.partition("=")
        if not (equals and _FLAG.fullmatch(flag)):
            flag, value = previous, argument
        what = f"Argument {number}, given to {flag}," if _FLAG.fullmatch(flag) else f"Argument {number}"
        if flag == "--key":
            refuse_key_text(value, what)
        if not (_HTTP.match(value) and takes_url(flag)):
            refuse_secret(value, what)
        if re.match("-[a-z].", argument):
            refuse_secret(argument[2:], what)
        if flag == "--passphrase-file":
            _require_passphrase_file(value)
        previous = argument if value == argument else ""  # `--flag=value` says nothing about the next word.


def unplaced(arguments: Sequence[str]) -> str:
    """Word the error for extra arguments, hiding any word that could be part of a passphrase."""
    names = [argument.partition("=")[0] if argument.startswith("--") else argument for argument in arguments]
    safe = [shown(name) for name in names if _FLAG.fullmatch(name) or os.path.lexists(name) or Path(name).suffix]
    if hidden := len(names) - len(safe):
        safe.append(f"{hidden:,} not shown, in case of a secret")
    return f"Got unexpected extra arguments: {', '.join(safe)}."


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # A control character would act on the terminal. bash, zsh and POSIX.1-2024 shells read this form.
    escaped = "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{escaped}'"


def as_argument(path: str | os.PathLike[str]) -> str:
    """Spell a path so that a command does not take it for a flag."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") and text != "-" else text


def pasteable(words: Iterable[str]) -> str:
    """Join words into a command line from which a shell gets back exactly those words."""
    return " ".join(map(_quoted, words))


def open_named(path: Path) -> BinaryIO:
    """Open a file that the user named. Links are followed here: the user chose the path."""
    refuse_secret(path)
    with attempting(f"read {shown(path)}"):
        try:
            return path.open("rb")
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(path):
                raise CasCode.NOT_FOUND(
                    f"{shown(path)} is a symbolic link that leads nowhere.", "Restore, fetch or mount its target."
                ) from None
            raise CasCode.NOT_FOUND(f"There is no file {shown(path)}.") from None
        except IsADirectoryError:
            raise CasCode.NOT_FOUND(f"{shown(path)} is a folder, and a file is needed.", "Name a file in it.") from None


def read_bounded(path: Path, limit: int) -> bytes:
    """Read a whole file that the user named, refusing one of more than `limit` bytes."""
    with open_named(path) as file, attempting(f"read {shown(path)}"):
        if os.fstat(file.fileno()).st_size <= limit and len(data := file.read(limit + 1)) <= limit:
            return data
    raise CasCode.LIMIT(
        f"{shown(path)} is larger than the limit of {limit:,} bytes.", "Check that it is the right file."
    )


def one_or_many(given: StrPath | Iterable[StrPath]) -> list[StrPath]:
    """Return one path, or several, as a list. Refuse any that looks like a secret."""
    paths = [given] if isinstance(given, str | os.PathLike) else list(given)
    for path in paths:
        refuse_secret(path)
    return paths


def paths_or_urls(given: StrPath | Iterable[StrPath]) -> list[Path | Url]:
    """Like `one_or_many`, for the names of bundles, which may be URLs."""
    found = [path_or_url(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]
    for each in found:
        refuse_secret(each)
    return found


def require_one_of(value: str | None, choices: Iterable[str], what: str) -> None:
    """Raise a usage error, which lists the choices, if a value is given and is none of them."""
    if value is not None and value not in choices:
        raise CasCode.USAGE(f"{shown(value)} is not {what}.", f"Choose from: {', '.join(choices)}.")


def as_list(values: str | Iterable[str]) -> list[str]:
    """Return one value, or several, as a list."""
    return [values] if isinstance(values, str) else list(values)


def words_in(values: str | Iterable[str]) -> list[str]:
    """Split repeated or comma-separated values into sorted, distinct, lower-case words."""
    return sorted({word.strip().lower() for listed in as_list(values) for word in listed.split(",")})


def names_folder(output: StrPath) -> bool:
    """True if `-o` names a folder to put the result in: one that exists, or any path that ends in `/`."""
    return os.fspath(output).endswith("/") or os.path.isdir(output)
