"""Reading an S3 object. A download that is cut goes on from where it stopped, and only in the same object."""

from __future__ import annotations

import time
from collections.abc import Generator
from contextlib import closing
from typing import Any

from botocore.exceptions import ClientError, ConnectionError, HTTPClientError, IncompleteReadError
from urllib3.exceptions import SSLError

from evibag.cas.base.errors import EvibagError
from evibag.cas.base.streams import CHUNK
from evibag.remote.bucket import Download
from evibag.remote.codes import RemoteCode
from evibag.remote.location import Location
from evibag.remote.s3_failures import diagnosed, error_code

PAUSES = (0.0, 0.5, 2.0)
"""Seconds before each further try. Any progress starts them again."""

_CUT = (ConnectionError, HTTPClientError, IncompleteReadError, SSLError)
# A read that is cut loses what it had gathered, so on a poor line each asks for less.
_CHUNK_AFTER_A_CUT = 16 << 10


def find(client: Any, at: Location) -> Download | None:
    # Not HEAD: its reply has no body, so it cannot tell a missing key from a missing bucket.
    with diagnosed(at):
        try:
            reply = client.get_object(Bucket=at.bucket, Key=at.path)
        except ClientError as error:
            if error_code(error) == "NoSuchKey":
                return None
            raise
    chunks = _streamed(client, at, reply)
    next(chunks)
    if "ContentLength" not in reply:
        chunks.close()
        raise RemoteCode.FAILED(f"The server did not state the size of {at.shown}.")
    return Download(reply["ContentLength"], chunks)


def _replaced(at: Location) -> EvibagError:
    return RemoteCode.CHANGED(f"{at.shown} was replaced or removed while it was being read.")


def _rest(client: Any, at: Location, first: dict[str, Any], start: int) -> Any:
    try:
        reply = client.get_object(Bucket=at.bucket, Key=at.path, Range=f"bytes={start}-", IfMatch=first["ETag"])
    except ClientError as error:
        if error_code(error) in ("PreconditionFailed", "NoSuchKey"):
            raise _replaced(at) from None
        raise
    # A server may ignore either header.
    size, same = first["ContentLength"], reply.get("ETag") == first["ETag"]
    if same and reply.get("ContentRange") == f"bytes {start}-{size - 1}/{size}":
        return reply["Body"]
    reply["Body"].close()
    if not same:
        raise _replaced(at)
    raise RemoteCode.UNREACHABLE(f"The download of {at.shown} was cut, and the server cannot resume it.")


def _streamed(client: Any, at: Location, first: dict[str, Any]) -> Generator[bytes, None, None]:
    body, step, done, tries = first["Body"], CHUNK, 0, 0
    with diagnosed(at), closing(body):
        yield b""  # Taken by `find`, so that closing the generator always closes the body.
        while done < first["ContentLength"]:
            try:
                with closing(body or _rest(client, at, first, done)) as stream:
                    for chunk in stream.iter_chunks(step):
                        done, tries = done + len(chunk), 0
                        yield chunk
                return
            except _CUT:
                if tries == len(PAUSES) or "ETag" not in first:
                    raise RemoteCode.UNREACHABLE(f"The connection was lost while reading {at.shown}.") from None
                time.sleep(PAUSES[tries])
                body, step, tries = None, _CHUNK_AFTER_A_CUT, tries + 1
