"""Choosing the provider for a URL. An SDK is imported only when its scheme is used."""

from __future__ import annotations

from contextlib import AbstractContextManager

from cas.errors import requiring
from stages.transport.bucket import Bucket
from stages.transport.location import Location


def connect(at: Location) -> AbstractContextManager[Bucket]:
    with requiring(f"evibag[{at.scheme}]", f"Reaching {at.bucket_shown}"):
        if at.scheme == "s3":
            from stages.transport import s3

            return s3.connect(at)
        from stages.transport import hf

        return hf.connect()
