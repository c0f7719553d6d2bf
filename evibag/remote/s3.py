"""S3 and compatible servers, through boto3 and its own settings and credentials.

Every write carries `If-None-Match: *`, so the server itself refuses to replace an object. An upload
in parts that does not complete is aborted.
"""

from __future__ import annotations

import base64
import hashlib
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from evibag.cas.base.streams import Progress, reporting, silent
from evibag.remote import s3_publicity, s3_reading
from evibag.remote.bucket import Bucket, Chunks, Download
from evibag.remote.codes import RemoteCode
from evibag.remote.location import Location
from evibag.remote.muting import muted
from evibag.remote.s3_failures import diagnosed, error_code

PART_BYTES = 8 << 20
MAX_PARTS = 10_000
PROBE = ".evibag-probe.tar"
"""A shell's `*` passes it over, and a policy for `*.tar` covers it."""
CONFLICT_PAUSES = (0.2, 1.0, 3.0)

_PARTS_IN_FLIGHT = 4


@contextmanager
def connect(at: Location) -> Iterator[Bucket]:
    # Many compatible servers lack boto3's default checksums. All of them check Content-MD5.
    config = Config(
        connect_timeout=10, request_checksum_calculation="when_required", response_checksum_validation="when_required"
    )
    with muted("botocore"):
        with diagnosed(at):
            try:
                session = boto3.Session()
                client = session.client("s3", config=config)
                anonymous = session.client("s3", config=config.merge(Config(signature_version=UNSIGNED)))
            except ValueError:
                raise RemoteCode.SETTINGS("The S3 endpoint or another AWS setting is not well formed.") from None
        with closing(client), closing(anonymous):
            yield S3(client, anonymous)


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


class S3(Bucket):
    def __init__(self, client: Any, anonymous: Any) -> None:
        self._client = client
        self._anonymous = anonymous
        self._probes: set[Location] = set()

    def is_public(self, at: Location) -> bool:
        return s3_publicity.ask(self._anonymous, at) is s3_publicity.Answer.SERVED

    def would_be_public(self, at: Location, prefix: Location) -> bool:
        if (probe := prefix / PROBE) not in self._probes:
            self.create(probe, lambda: (), 0, silent)
            self._probes.add(probe)
        return s3_publicity.would_be_served(self._anonymous, at, probe)

    def find(self, at: Location) -> Download | None:
        return s3_reading.find(self._client, at)

    def create(self, at: Location, chunks: Chunks, size: int, progress: Progress) -> bool:
        with diagnosed(at):
            # After a conflict the name may still be free, and an upload in parts must begin again.
            for pause in CONFLICT_PAUSES:
                try:
                    return self._create(at, reporting(chunks(), progress, "Uploading", size), size)
                except ClientError as error:
                    if error_code(error) != "ConditionalRequestConflict":
                        raise
                time.sleep(pause)
            return self._create(at, reporting(chunks(), progress, "Uploading", size), size)

    def _create(self, at: Location, chunks: Iterable[bytes], size: int) -> bool:
        target = {"Bucket": at.bucket, "Key": at.path}
        try:
            if size <= PART_BYTES:
                self._client.put_object(**target, **_body(b"".join(chunks)), IfNoneMatch="*")
            else:
                self._create_in_parts(target, parts_of(chunks, size))
        except ClientError as error:
            # When a reply is lost boto3 asks again, and meets what its first request did. Reading back decides.
            if error_code(error) == "PreconditionFailed":
                return bool(error.response["ResponseMetadata"].get("RetryAttempts"))
            if error_code(error) != "NoSuchUpload":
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
