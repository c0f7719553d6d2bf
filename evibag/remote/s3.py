"""S3 and compatible servers, through boto3 and its own settings and credentials.

Every write carries `If-None-Match: *`, so the server itself refuses to replace an object. A multipart upload that
fails is aborted. A download that is cut resumes where it stopped, unless the object has changed.

Whether an object is public is tested by requesting it without credentials, since policies, ACLs and access points
all decide that. Only an explicit refusal counts as private.
"""

from __future__ import annotations

import base64
import hashlib
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from enum import Enum, auto
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError, IncompleteReadError
from urllib3.exceptions import SSLError

from evibag.cas.base.errors import EvibagError
from evibag.cas.base.parallel import in_threads
from evibag.cas.base.streams import CHUNK, Progress, reporting, silent
from evibag.remote.bucket import Bucket, Chunks, Download, Location, quiet_log
from evibag.remote.codes import RemoteCode
from evibag.remote.s3_failures import error_code, http_status, translating_errors

PART_BYTES = 8 << 20
MAX_PARTS = 10_000
PROBE = ".evibag-probe.tar"
"""The empty object that tests whether a prefix is public. The shell's `*` skips it; a policy on `*.tar` covers it."""
CONFLICT_PAUSES = (0.2, 1.0, 3.0)
PAUSES = (0.0, 0.5, 2.0)
"""Seconds before each attempt to resume a download. The count starts again whenever bytes arrive."""

_PARTS_IN_FLIGHT = 4
_CUT = (ConnectionError, HTTPClientError, IncompleteReadError, SSLError)
# A read that is cut loses the bytes that it had buffered, so a resumed download reads smaller chunks.
_CHUNK_AFTER_A_CUT = 16 << 10
# Cloudflare R2, and AWS for an object under a KMS key, refuse an unsigned request with status 400 and these codes.
_SIGNATURE_NEEDED = ("InvalidArgument", "InvalidRequest")


@contextmanager
def connect(at: Location) -> Iterator[Bucket]:
    """Open a signed and an anonymous client, with botocore's log silenced. `at` is only named in errors."""
    # Many compatible servers lack boto3's default checksums. All of them check Content-MD5.
    config = Config(
        connect_timeout=10, request_checksum_calculation="when_required", response_checksum_validation="when_required"
    )
    with quiet_log("botocore"):
        with translating_errors(at):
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
    """Return the arguments that send `data` with its Content-MD5."""
    return {"Body": data, "ContentMD5": base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()}


def _replaced(at: Location) -> EvibagError:
    return RemoteCode.CHANGED(f"{at.shown} was replaced or removed while it was being read.")


def _resume(client: Any, at: Location, first: dict[str, Any], start: int) -> Any:
    """Request the object from byte `start` on, and return the body. `first` is the reply that was cut."""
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


def _download(client: Any, at: Location, first: dict[str, Any]) -> Generator[bytes, None, None]:
    """Yield the body of the reply `first`, resuming whenever the connection is cut."""
    body, step, done, tries = first["Body"], CHUNK, 0, 0
    with translating_errors(at), closing(body):
        yield b""  # `find` consumes this, so that closing the generator always closes the body.
        while done < first["ContentLength"]:
            try:
                with closing(body or _resume(client, at, first, done)) as stream:
                    for chunk in stream.iter_chunks(step):
                        done, tries = done + len(chunk), 0
                        yield chunk
                return
            except _CUT:
                if tries == len(PAUSES) or "ETag" not in first:
                    raise RemoteCode.UNREACHABLE(f"The connection was lost while reading {at.shown}.") from None
                time.sleep(PAUSES[tries])
                body, step, tries = None, _CHUNK_AFTER_A_CUT, tries + 1


class _Answer(Enum):
    """How the server answered a request without credentials."""

    SERVED = auto()
    ABSENT = auto()
    REFUSED = auto()


def _probe(anonymous: Any, at: Location) -> _Answer:
    """Request an object without credentials. Raise `remote.privacy-unknown` if the answer is unclear."""
    with translating_errors(at):
        try:
            anonymous.get_object(Bucket=at.bucket, Key=at.path)["Body"].close()
        except ClientError as error:
            code, status = error_code(error), http_status(error)
        else:
            return _Answer.SERVED
    if code == "InvalidObjectState":
        return _Answer.SERVED  # Only a client that may read an object is told that it is archived.
    if code == "NoSuchKey":
        return _Answer.ABSENT
    if status in (401, 403) or code == "NoSuchBucket" or (status == 400 and code in _SIGNATURE_NEEDED):
        return _Answer.REFUSED
    raise RemoteCode.PRIVACY_UNKNOWN(
        f"Whether {at.bucket_shown} is private is unknown: a request without credentials got HTTP status {status}."
    )


class S3(Bucket):
    """An S3 server. `client` signs its requests, and `anonymous` does not."""

    def __init__(self, client: Any, anonymous: Any) -> None:
        self._client = client
        self._anonymous = anonymous
        self._probes: set[Location] = set()

    def is_public(self, at: Location) -> bool:
        return _probe(self._anonymous, at) is _Answer.SERVED

    def would_be_public(self, at: Location, prefix: Location) -> bool:
        if (probe := prefix / PROBE) not in self._probes:
            self.create(probe, lambda: (), 0, silent)
            self._probes.add(probe)
        # The probe must exist, since AWS refuses a missing key even in a bucket that serves every object.
        if self.is_public(probe):
            return True
        # A policy may make only some keys public. Then `at` is reported absent, while another missing key is refused.
        return (
            _probe(self._anonymous, at) is not _Answer.REFUSED
            and _probe(self._anonymous, probe / "absent") is _Answer.REFUSED
        )

    def find(self, at: Location) -> Download | None:
        # Not HEAD: its reply has no body, so it cannot tell a missing key from a missing bucket.
        with translating_errors(at):
            try:
                reply = self._client.get_object(Bucket=at.bucket, Key=at.path)
            except ClientError as error:
                if error_code(error) == "NoSuchKey":
                    return None
                raise
        chunks = _download(self._client, at, reply)
        next(chunks)
        if "ContentLength" not in reply:
            chunks.close()
            raise RemoteCode.FAILED(f"The server did not state the size of {at.shown}.")
        return Download(reply["ContentLength"], chunks)

    def create(self, at: Location, chunks: Chunks, size: int, progress: Progress) -> bool:
        with translating_errors(at):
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
            # After a lost reply boto3 retries, and finds the object that it has just made. `save` reads it back.
            if error_code(error) == "PreconditionFailed":
                return bool(error.response["ResponseMetadata"].get("RetryAttempts"))
            if error_code(error) != "NoSuchUpload":
                raise
        return True

    def _create_in_parts(self, target: dict[str, str], parts: Iterable[bytes]) -> None:
        upload = target | {"UploadId": self._client.create_multipart_upload(**target)["UploadId"]}

        def send(numbered: tuple[int, bytes]) -> dict[str, object]:
            number, part = numbered
            reply = self._client.upload_part(**upload, PartNumber=number, **_body(part))
            return {"PartNumber": number, "ETag": reply["ETag"]}

        try:
            receipts = list(in_threads(send, enumerate(parts, 1), _PARTS_IN_FLIGHT, ahead=1))
            self._client.complete_multipart_upload(**upload, MultipartUpload={"Parts": receipts}, IfNoneMatch="*")
        except BaseException:
            with suppress(BotoCoreError, ClientError):  # The first failure is the one to report.
                self._client.abort_multipart_upload(**upload)
            raise
