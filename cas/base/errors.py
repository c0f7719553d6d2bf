"""The one error type. It carries a stable code, the cause and the remedy, and is safe to print."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, IntEnum

from evibag.cas.base.secret_text import secret_in


class Exit(IntEnum):
    """Exit codes, grouped by who must act."""

    REFUSED = 1
    USAGE = 2
    UNTRUSTED = 3
    ENVIRONMENT = 4
    STRICT = 5


class EvibagError(Exception):
    """A failure with a stable `code`, its cause in `message` and its remedy in `hint`."""

    def __init__(self, code: str, message: str, hint: str, exit_code: int) -> None:
        super().__init__(code, message, hint, exit_code)
        self.code = code
        self.message = message
        self.hint = hint
        self.exit_code = exit_code

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]\n{self.hint}"

    def about(self, subject: str) -> EvibagError:
        """Return the same error, with its message saying which of several inputs it concerns."""
        return EvibagError(self.code, f"{subject}: {self.message}", self.hint, self.exit_code)

    def as_json(self) -> dict[str, str]:
        """Return the error as `--json` shows it."""
        return {"code": self.code, "message": self.message, "hint": self.hint}


class Codes(Enum):
    """A table of diagnostics. Calling a member makes its error: `raise Code.X("the cause")`."""

    def __init__(self, code: str, exit_code: Exit, remedy: str) -> None:
        self.code = code
        self.exit_code = exit_code
        self.remedy = remedy

    def __call__(self, message: str, hint: str | None = None) -> EvibagError:
        return EvibagError(self.code, message, hint or self.remedy, int(self.exit_code))


class CasCode(Codes):
    """The diagnostics about usage, files and the store."""

    USAGE = "usage", Exit.USAGE, "Run the command with --help for its arguments and examples."
    NOT_FOUND = "path.not-found", Exit.USAGE, "Check the path."
    NOT_REGULAR = (
        "file.not-regular",
        Exit.REFUSED,
        "Replace it with a plain copy of the file: links and special files are never read.",
    )
    LIMIT = (
        "limit.exceeded",
        Exit.REFUSED,
        "The limits are fixed. Split a run into smaller ones; evibag wrote no bundle that is past them.",
    )
    OUTPUT_EXISTS = (
        "output.exists",
        Exit.REFUSED,
        "Choose another name, or move the existing one away: evibag never overwrites.",
    )
    OUTPUT_UNSAFE = "output.unsafe", Exit.REFUSED, "Choose an ordinary folder of your own, outside the run."
    STORE_UNSAFE = (
        "store.unsafe",
        Exit.ENVIRONMENT,
        "Give --store a new or empty folder of your own, outside the run.",
    )
    STORE_DAMAGED = (
        "store.damaged",
        Exit.ENVIRONMENT,
        "Export again to rebuild it. If this repeats, check the disk or choose another --store.",
    )
    DISK_FULL = "io.disk-full", Exit.ENVIRONMENT, "Free some space (`evibag store gc` may help) and try again."
    DENIED = "io.denied", Exit.ENVIRONMENT, "Check the permissions, or choose another place."
    OPEN_FILES = "io.open-files", Exit.ENVIRONMENT, "Raise the limit (`ulimit -n`) or lower --jobs."
    IO = "io.failed", Exit.ENVIRONMENT, "Check the path and the disk, and try again."
    MEMORY = "memory.exhausted", Exit.ENVIRONMENT, "Lower --jobs, or use a machine with more memory."
    MISSING_LIBRARY = "library.missing", Exit.ENVIRONMENT, "Install the library that the message names."
    NO_SOURCE_CODE = (
        "code.unreadable",
        Exit.ENVIRONMENT,
        "Install evibag again, with its .py files: it reuses a result only if the code that made it is unchanged.",
    )
    INTERNAL = "internal", Exit.ENVIRONMENT, "This is a fault in evibag. Report it; EVIBAG_DEBUG=1 shows the traceback."


_BY_ERRNO = {
    errno.ENOSPC: CasCode.DISK_FULL,
    errno.EDQUOT: CasCode.DISK_FULL,
    errno.EACCES: CasCode.DENIED,
    errno.EPERM: CasCode.DENIED,
    errno.EROFS: CasCode.DENIED,
    errno.EMFILE: CasCode.OPEN_FILES,
    errno.ENFILE: CasCode.OPEN_FILES,
}


# For the causes that their code's own remedy does not fit.
_REMEDY_BY_ERRNO = {
    errno.ENOSPC: "Free some space on that disk, or choose a place on another.",
    errno.EDQUOT: "Your quota on that disk is used up. Remove something, or choose a place on another.",
    errno.EROFS: "Choose a place on a disk that can be written.",
    errno.EFBIG: "That disk, or `ulimit -f`, limits a file's size. Choose another disk, or raise the limit.",
    errno.ENAMETOOLONG: "Use a shorter name.",
    errno.ENOTDIR: "A step of the path is a file. Check the path.",
    errno.ELOOP: "A symbolic link in the path leads back to itself. Correct the link.",
    errno.ENFILE: "The whole machine is at its limit of open files. Try again when it is less busy.",
}


def io_failure(error: OSError, doing: str, remedy: str | None = None) -> EvibagError:
    """Turn an `OSError` into a diagnostic, from its errno alone, since its own text holds absolute paths.

    `doing` completes "Could not ...". `remedy` replaces the usual advice.
    """
    number = error.errno or errno.EIO
    code = _BY_ERRNO.get(number, CasCode.IO)
    if remedy is None or code is CasCode.OPEN_FILES:
        remedy = _REMEDY_BY_ERRNO.get(number)
    return code(f"Could not {doing}: {os.strerror(number).lower()}.", remedy)


def unforeseen(error: Exception) -> EvibagError:
    """Describe an unexpected exception by its type and place alone, since its text may quote evidence."""
    if isinstance(error, OSError):
        return io_failure(error, "go on")
    if isinstance(error, MemoryError):
        return CasCode.MEMORY("evibag ran out of memory.")
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    place = f" in {frame.tb_frame.f_globals.get('__name__')}, line {frame.tb_lineno}" if frame else ""
    return CasCode.INTERNAL(f"Unexpected {type(error).__name__}{place}.")


@contextmanager
def attempting(doing: str, remedy: str | None = None) -> Iterator[None]:
    """Turn an operating-system failure inside the block into a diagnostic."""
    try:
        yield
    except OSError as error:
        raise io_failure(error, doing, remedy) from None


@contextmanager
def requiring(library: str, purpose: str) -> Iterator[None]:
    """Turn a failed import inside the block into a diagnostic that names what to install."""
    try:
        yield
    except ImportError:
        raise CasCode.MISSING_LIBRARY(
            f"{purpose} needs {library}, which is not installed.", f"Install it: pip install '{library}'"
        ) from None


def shown(name: str | os.PathLike[str]) -> str:
    """Quote a name from outside for a message, escaping control characters. Hide it if it looks like a secret."""
    text = os.fspath(name)
    if secret := secret_in(text):
        return f"(not shown: it looks like {secret.value})"
    return f"'{printable(text)}'"


def printable(text: str) -> str:
    """Shorten long text, and escape the characters that a terminal would act on."""
    return escaped(f"{text[:200]}...{text[-200:]}" if len(text) > 400 else text)


def escaped(text: str) -> str:
    """Escape the characters that a terminal would act on, line ends among them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def first_few(lines: Sequence[str], most: int = 20) -> list[str]:
    """Return the first `most` lines, followed by a count of the rest."""
    return list(lines) if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more"]


def error_lines(error: EvibagError, about: str | None = None) -> list[str]:
    """Format an error for the terminal: its code and cause, then its remedy."""
    return [f"error[{error.code}]: {f'{about}: ' if about else ''}{error.message}", f"  {error.hint}"]


def reader_left() -> int:
    """Handle standard output being closed early, as by `head`: discard further output, and return exit code 141."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return 141


def exit_code_of(errors: Iterable[EvibagError]) -> int:
    """Return the exit code for several failures: the lowest, since a refused input matters most."""
    return min((error.exit_code for error in errors), default=0)
