"""S3 and compatible servers, through boto3 and its own settings and credentials.

Every write carries `If-None-Match: *`, so the server itself refuses to replace an object. An upload
in parts that does not complete is aborted.
"""

from __future__ import annotations

import base64
import hashlib
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from evibag.cas.base.streams import CHUNK, Progress, reporting
from evibag.remote.bucket import Bucket, Download
from evibag.remote.codes import RemoteCode
from evibag.remote.location import Location
from evibag.remote.muting import muted
from evibag.remote.s3_failures import diagnosed, error_code

PART_BYTES = 8 << 20
MAX_PARTS = 10_000

_PARTS_IN_FLIGHT = 4
_TAKEN = ("PreconditionFailed", "ConditionalRequestConflict")


@contextmanager
def connect(at: Location) -> Iterator[Bucket]:
    # Many compatible servers lack boto3's default checksums. All of them check Content-MD5.
    config = Config(
        connect_timeout=10, request_checksum_calculation="when_required", response_checksum_validation="when_required"
    )
    with muted("botocore"):
        with diagnosed(at):
            try:
                client = boto3.Session().client("s3", config=config)
            except ValueError:
                raise RemoteCode.SETTINGS("The S3 endpoint or another AWS setting is not well formed.") from None
        with closing(client):
            yield S3(client)


def parts_of(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Regroup `size` bytes into at most `MAX_PARTS` parts, all of one length but the last."""
    length, held = max(PART_BYTES, -(-size // MAX_PARTS)), bytearray()
    for chunk in chunks:
        held += chunk
        while len(held) >= length:
            yield bytes(memoryview(held)[:length])
            del held[:length]
    if held:
        yield bytes(held)


def _body(data: bytes) -> dict[str, object]:
    return {"Body": data, "ContentMD5": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()}


def _streamed(body: Any, at: Location) -> Generator[bytes, None, None]:
    with diagnosed(at), closing(body):
        yield b""  # Taken by `find`, so that closing the generator always closes the body.
        yield from body.iter_chunks(CHUNK)


class S3(Bucket):
    def __init__(self, client: Any) -> None:
        self._client = client

    def require_private(self, at: Location) -> None:
        """S3 has no one flag for it: policies, ACLs and access points all decide, and differ among servers."""

    def find(self, at: Location) -> Download | None:
        # Not HEAD: its reply has no body, so it cannot tell a missing key from a missing bucket.
        with diagnosed(at):
            try:
                reply = self._client.get_object(Bucket=at.bucket, Key=at.path)
            except ClientError as error:
                if error_code(error) == "NoSuchKey":
                    return None
                raise
        next(chunks := _streamed(reply["Body"], at))
        if "ContentLength" not in reply:
            chunks.close()
            raise RemoteCode.FAILED(f"The server did not state the size of {at.shown}.")
        return Download(reply["ContentLength"], chunks)

    def create(self, at: Location, chunks: Iterable[bytes], size: int, progress: Progress) -> bool:
        target, sent = {"Bucket": at.bucket, "Key": at.path}, reporting(chunks, progress, "Uploading", size)
        with diagnosed(at):
            try:
                if size <= PART_BYTES:
                    self._client.put_object(**target, **_body(b"".join(sent)), IfNoneMatch="*")
                else:
                    self._create_in_parts(target, parts_of(sent, size))
            except ClientError as error:
                if error_code(error) in _TAKEN:
                    return False
                raise
        return True

    def _create_in_parts(self, target: dict[str, str], parts: Iterable[bytes]) -> None:
        upload = target | {"UploadId": self._client.create_multipart_upload(**target)["UploadId"]}
        try:
            receipts = list(self._send(upload, parts))
            self._client.complete_multipart_upload(**upload, MultipartUpload={"Parts": receipts}, IfNoneMatch="*")
        except BaseException:
            with suppress(BotoCoreError, ClientError):  # The first failure is the one to report.
                self._client.abort_multipart_upload(**upload)
            raise

    def _send(self, upload: dict[str, str], parts: Iterable[bytes]) -> Iterator[dict[str, object]]:
        def send(number: int, part: bytes) -> dict[str, object]:
            reply = self._client.upload_part(**upload, PartNumber=number, **_body(part))
            return {"PartNumber": number, "ETag": reply["ETag"]}

        flying: deque[Future[dict[str, object]]] = deque()
        with ThreadPoolExecutor(_PARTS_IN_FLIGHT) as pool:
            for number, part in enumerate(parts, 1):
                flying.append(pool.submit(send, number, part))
                if len(flying) == _PARTS_IN_FLIGHT:
                    yield flying.popleft().result()
            yield from (future.result() for future in flying)
