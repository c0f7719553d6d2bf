"""Tar headers. A header is a pure function of a member's path and size, so it can be checked by equality."""

from functools import lru_cache
from zlib import adler32

from evibag.bundle.paths import BAG

BLOCK = 512
END = bytes(2 * BLOCK)
PAX_FROM = 8**11  # 8 GiB: the first size that a USTAR header cannot hold.

_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
_MAGIC = bytes(100) + b"ustar\x0000" + bytes(64) + b"0000000\0" * 2


@lru_cache(maxsize=1024)
def _fields_after_name(folder: str, size: int, kind: bytes, bag: str) -> tuple[bytes, bytes, int]:
    """A header's bytes between its name and its checksum, those after the checksum, and their part of the checksum."""
    before = b"%b%011o\0%b" % (_MODE_AND_OWNER, size, _TIME)
    after = kind + _MAGIC + f"{bag}/{folder}".rstrip("/").encode().ljust(167, b"\0")
    return before, after, _byte_sum(before + b" " * 8) + _byte_sum(after)


def _byte_sum(data: bytes) -> int:
    # Adler-32's low half is one plus the sum of the bytes, modulo 65,521. A header's sum is always less.
    return (adler32(data) & 0xFFFF) - 1


def header(path: str, size: int, bag: str = BAG, kind: bytes = b"0") -> bytes:
    """The header of the file at `path` in the bag's folder. From 8 GiB up, a PAX extension gives its size."""
    if size >= PAX_FROM:
        field = b" size=%d\n" % size
        extension = b"%d%b" % (len(field) + 2, field)  # A PAX record's length includes its own two digits.
        return header("PaxHeader", len(extension), bag, b"x") + extension.ljust(BLOCK, b"\0") + header(path, 0, bag)
    folder, _, text = path.rpartition("/")
    before, after, partial_sum = _fields_after_name(folder, size, kind, bag)
    name = text.encode()
    return b"%b%b%06o\0 %b" % (name.ljust(100, b"\0"), before, partial_sum + _byte_sum(name), after)


def header_size(size: int) -> int:
    """The length of the header of a file of this size."""
    return BLOCK if size < PAX_FROM else 3 * BLOCK


def entry_size(size: int) -> int:
    """The length of a file's header, bytes and padding together."""
    return header_size(size) + size + -size % BLOCK


def padding(size: int) -> bytes:
    """The zeros that follow a file of this size."""
    return END[: -size % BLOCK]


def entry(path: str, data: bytes, bag: str = BAG) -> bytes:
    """A file's header, bytes and padding."""
    return header(path, len(data), bag) + data + padding(len(data))


def declared_size(block: bytes, path: str, bag: str = BAG) -> int | None:
    """Return the size in `block` if it is exactly the header of `path`."""
    digits = block[124:135]
    if len(digits) != 11 or digits.strip(b"01234567"):
        return None
    size = int(digits, 8)
    return size if block == header(path, size, bag) else None
