"""Bucket URLs. One that is refused is never quoted, since it may hold a credential."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from evibag.cas.base.errors import shown
from evibag.remote.codes import RemoteCode

PATH_BYTES = 1024

_URLS = {
    "s3": re.compile(r"(?i:s3)://([A-Za-z0-9][\w.-]{1,253}[A-Za-z0-9])(?:/|\Z)", re.ASCII),
    "hf": re.compile(r"(?i:hf://buckets)/(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?:/|\Z)", re.ASCII),
}
_STEP = re.compile(r"(?!\.\.?\Z)[\w.,=+():@ -]+")


@dataclass(frozen=True)
class Location:
    """An object in a bucket, or a prefix. `path` has no slash at either end, and may be empty."""

    scheme: str
    bucket: str
    path: str

    def __post_init__(self) -> None:
        if self.path and not all(map(_STEP.fullmatch, self.path.split("/"))):
            raise RemoteCode.URL(
                "The URL's path has an empty step, a `.` or `..` step, or a character that is not allowed.",
                "Use letters, digits, spaces and . , _ - = + ( ) : @ between single slashes.",
            )
        if len(self.path.encode()) > PATH_BYTES:
            raise RemoteCode.URL(f"The object's path is longer than {PATH_BYTES:,} bytes.", "Use a shorter prefix.")

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=f"{self.path}/{name}" if self.path else name)

    def __str__(self) -> str:
        start = "hf://buckets/" if self.scheme == "hf" else "s3://"
        return f"{start}{self.bucket}/{self.path}".removesuffix("/")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def shown(self) -> str:
        return shown(str(self))

    @property
    def bucket_shown(self) -> str:
        return replace(self, path="").shown


def parse_url(url: str) -> Location:
    if "?" in url or re.match(r"\w+://[^/]*[@:]", url):
        raise RemoteCode.URL(
            "The URL holds a user, a password, a port or a query.",
            "Name only the bucket and the path. Credentials and endpoints come from the SDK's own settings.",
        )
    for scheme, pattern in _URLS.items():
        if match := pattern.match(url):
            return Location(scheme, match[1], url[match.end() :].removesuffix("/"))
    raise RemoteCode.URL("The URL does not name an S3 or a Hugging Face bucket.")
