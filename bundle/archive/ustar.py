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


@lru_cache(maxsize=64)
def _tail(folder: str, kind: bytes, bag: str) -> tuple[bytes, int]:
    """What follows the checksum in the headers of a folder's files, and the sum of all their fixed bytes."""
    tail = kind + _MAGIC + f"{bag}/{folder}".rstrip("/").encode().ljust(167, b"\0")
    return tail, sum(_MODE_AND_OWNER + _TIME + b" " * 8 + tail)


def _block(path: str, size: int, kind: bytes, bag: str) -> bytes:
    folder, _, text = path.rpartition("/")
    (tail, fixed), name, octal = _tail(folder, kind, bag), text.encode(), b"%011o\0" % size
    # Adler-32's low half is one plus the sum of the bytes, which is too small here to wrap.
    checksum = fixed + (adler32(name + octal) & 0xFFFF) - 1
    return b"".join((name.ljust(100, b"\0"), _MODE_AND_OWNER, octal, _TIME, b"%06o\0 " % checksum, tail))


def header(path: str, size: int, bag: str = BAG) -> bytes:
    if size < PAX_FROM:
        return _block(path, size, b"0", bag)
    field = b" size=%d\n" % size
    extension = b"%d%b" % (len(field) + 2, field)  # Its own length has two digits.
    return _block("PaxHeader", len(extension), b"x", bag) + extension.ljust(BLOCK, b"\0") + _block(path, 0, b"0", bag)


def header_size(size: int) -> int:
    return BLOCK if size < PAX_FROM else 3 * BLOCK


def entry_size(size: int) -> int:
    """A member's header, bytes and padding."""
    return header_size(size) + size + -size % BLOCK


def padding(size: int) -> bytes:
    return END[: -size % BLOCK]


def entry(path: str, data: bytes, bag: str = BAG) -> bytes:
    return header(path, len(data), bag) + data + padding(len(data))


def declared_size(block: bytes, path: str, bag: str = BAG) -> int | None:
    """Return the size in `block` if it is exactly the header of `path`."""
    digits = block[124:135]
    if len(digits) != 11 or digits.strip(b"01234567"):
        return None
    size = int(digits, 8)
    return size if block == header(path, size, bag) else None
