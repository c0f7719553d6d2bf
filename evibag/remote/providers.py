"""Choosing the provider for a URL. An SDK is imported only when its scheme is used."""

from __future__ import annotations

from contextlib import AbstractContextManager

from evibag.cas.base.errors import requiring
from evibag.remote.bucket import Bucket, Location


def connect(at: Location) -> AbstractContextManager[Bucket]:
    """Return a context manager that opens the provider of `at`, or raise `library.missing` without its SDK."""
    with requiring(f"evibag[{at.scheme}]", f"Reaching {at.bucket_shown}"):
        if at.scheme == "s3":
            from evibag.remote import s3

            return s3.connect(at)
        from evibag.remote import hf

        return hf.connect()
