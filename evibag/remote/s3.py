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
from typing import Any, Literal

import boto3
from botocore import UNSIGNED
from botocore import exceptions as sdk
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import SSLError

from evibag.cas.base.errors import EvibagError
from evibag.cas.base.parallel import in_threads
from evibag.cas.base.streams import CHUNK, Progress, reporting, silent
from evibag.remote.bucket import Bucket, Chunks, Download, Location, quiet_log
from evibag.remote.codes import RemoteCode

PART_BYTES = 8 << 20
MAX_PARTS = 10_000
PROBE = ".evibag-probe.tar"
"""The empty object that tests whether a prefix is public. The shell's `*` skips it; a policy on `*.tar` covers it."""
CONFLICT_PAUSES = (0.2, 1.0, 3.0)
PAUSES = (0.0, 0.5, 2.0)
"""Seconds before each attempt to resume a download. The count starts again whenever bytes arrive."""

_PARTS_IN_FLIGHT = 4
_CUT = (sdk.ConnectionError, sdk.HTTPClientError, sdk.IncompleteReadError, SSLError)
# A read that is cut loses the bytes that it had buffered, so a resumed download reads smaller chunks.
_CHUNK_AFTER_A_CUT = 16 << 10
# Cloudflare R2, and AWS for an object under a KMS key, refuse an unsigned request with status 400 and these codes.
_SIGNATURE_NEEDED = ("InvalidArgument", "InvalidRequest")
_EXPIRED = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired")
_REJECTED = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidTokenId", "InvalidClientTokenId")
_SIGN_IN = "Run `aws configure` or `aws sso login`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
_CHECK_KEYS = "Check the access key and its secret, and that AWS_ENDPOINT_URL names the server that issued them."
_WRONG_REGION = ("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")


def _error_code(error: ClientError) -> str:
    """Return the S3 error code in the server's reply, such as `NoSuchKey`."""
    return str(error.response.get("Error", {}).get("Code"))


def _http_status(error: ClientError) -> int:
    """Return the HTTP status of the server's reply."""
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def _server_error(error: ClientError, at: Location) -> EvibagError:
    code, status = _error_code(error), _http_status(error)
    if code == "InvalidObjectState":
        return RemoteCode.ARCHIVED(f"{at.shown} exists, but is in archival storage and cannot be read yet.")
    if code == "ConditionalRequestConflict":
        return RemoteCode.FAILED(
            f"Other operations on {at.shown} kept conflicting with its upload.", "Let them end, and run it again."
        )
    if code in _EXPIRED:
        return RemoteCode.EXPIRED("The AWS credentials have expired.")
    if code in _REJECTED or status == 401:
        return RemoteCode.CREDENTIALS("The server does not accept the AWS credentials.", _CHECK_KEYS)
    if code in _WRONG_REGION:
        return RemoteCode.SETTINGS(
            f"{at.bucket_shown} is not in the region that is set.", "Set AWS_DEFAULT_REGION to its own."
        )
    if code == "RequestTimeTooSkewed":
        return RemoteCode.SETTINGS("This machine's clock is too far from the server's.", "Set the clock.")
    if code in ("NoSuchBucket", "InvalidBucketName"):
        return RemoteCode.NO_BUCKET(f"There is no bucket {at.bucket_shown}.")
    if status == 403:
        return RemoteCode.DENIED(
            f"Access to {at.shown} was denied.",
            "Ask the bucket's owner for s3:GetObject and s3:ListBucket, and for s3:PutObject to save.",
        )
    if status == 501:
        return RemoteCode.FAILED(
            f"The server does not implement a request for {at.shown}.",
            "Use a server that has conditional writes (If-None-Match).",
        )
    return RemoteCode.FAILED(f"The server failed a request for {at.shown}, with HTTP status {status}.")


def _client_error(error: BotoCoreError, at: Location) -> EvibagError:
    if isinstance(error, sdk.SSOError | sdk.TokenRetrievalError):
        return RemoteCode.EXPIRED("The AWS sign-in has expired, or was never made.", "Run `aws sso login`.")
    if isinstance(error, sdk.NoCredentialsError | sdk.PartialCredentialsError | sdk.CredentialRetrievalError):
        return RemoteCode.CREDENTIALS("No complete AWS credentials were found.", _SIGN_IN)
    if isinstance(error, sdk.SSLError):
        return RemoteCode.UNREACHABLE(
            f"No trusted TLS connection to {at.bucket_shown} could be made.", "Check the endpoint and AWS_CA_BUNDLE."
        )
    if isinstance(error, sdk.ConnectionError):
        return RemoteCode.UNREACHABLE(
            f"The server for {at.bucket_shown} cannot be reached.",
            "Check the network, any proxy and AWS_ENDPOINT_URL, and run the same command.",
        )
    if isinstance(error, sdk.HTTPClientError | sdk.IncompleteReadError):
        return RemoteCode.UNREACHABLE(f"The connection was lost during the transfer of {at.shown}.")
    if isinstance(error, sdk.ProfileNotFound):
        return RemoteCode.SETTINGS(
            "The AWS profile that is set does not exist.",
            "Correct AWS_PROFILE; `aws configure list-profiles` lists them.",
        )
    return RemoteCode.SETTINGS(f"boto3 cannot use the AWS settings to reach {at.bucket_shown}.")


@contextmanager
def _translating_errors(at: Location) -> Iterator[None]:
    """Turn a boto3 exception into an `EvibagError` about `at`. Its text may hold secrets, and is dropped."""
    try:
        yield
    except ClientError as error:
        raise _server_error(error, at) from None
    except BotoCoreError as error:
        raise _client_error(error, at) from None
    except RuntimeError as error:
        # botocore has no type for credentials that are out of date even after it has refreshed them.
        if "still expired" not in str(error):
            raise
        raise RemoteCode.EXPIRED("The AWS credentials have expired.") from None


@contextmanager
def connect(at: Location) -> Iterator[Bucket]:
    """Open a signed and an anonymous client, with botocore's log silenced. `at` is only named in errors."""
    # Many compatible servers lack boto3's default checksums. All of them check Content-MD5.
    config = Config(
        connect_timeout=10, request_checksum_calculation="when_required", response_checksum_validation="when_required"
    )
    with quiet_log("botocore"):
        with _translating_errors(at):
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
        if _error_code(error) in ("PreconditionFailed", "NoSuchKey"):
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
    with _translating_errors(at), closing(body):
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


def _probe(anonymous: Any, at: Location) -> Literal["served", "absent", "refused"]:
    """Request an object without credentials. Raise `remote.privacy-unknown` if the answer is unclear."""
    with _translating_errors(at):
        try:
            anonymous.get_object(Bucket=at.bucket, Key=at.path)["Body"].close()
            return "served"
        except ClientError as error:
            code, status = _error_code(error), _http_status(error)
    if code == "InvalidObjectState":
        return "served"  # Only a client that may read an object is told that it is archived.
    if code == "NoSuchKey":
        return "absent"
    if status in (401, 403) or code == "NoSuchBucket" or (status == 400 and code in _SIGNATURE_NEEDED):
        return "refused"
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
        return _probe(self._anonymous, at) == "served"

    def would_be_public(self, at: Location, prefix: Location) -> bool:
        if (probe := prefix / PROBE) not in self._probes:
            self.create(probe, lambda: (), 0, silent)
            self._probes.add(probe)
        # The probe must exist, since AWS refuses a missing key even in a bucket that serves every object.
        if self.is_public(probe):
            return True
        # A policy may make only some keys public. Then `at` is reported absent, while another missing key is refused.
        return _probe(self._anonymous, at) != "refused" and _probe(self._anonymous, probe / "absent") == "refused"

    def find(self, at: Location) -> Download | None:
        # Not HEAD: its reply has no body, so it cannot tell a missing key from a missing bucket.
        with _translating_errors(at):
            try:
                reply = self._client.get_object(Bucket=at.bucket, Key=at.path)
            except ClientError as error:
                if _error_code(error) == "NoSuchKey":
                    return None
                raise
        chunks = _download(self._client, at, reply)
        next(chunks)
        if "ContentLength" not in reply:
            chunks.close()
            raise RemoteCode.FAILED(f"The server did not state the size of {at.shown}.")
        return Download(reply["ContentLength"], chunks)

    def create(self, at: Location, chunks: Chunks, size: int, progress: Progress) -> bool:
        with _translating_errors(at):
            # After a conflict the name may still be free, and an upload in parts must begin again.
            for pause in CONFLICT_PAUSES:
                try:
                    return self._create(at, reporting(chunks(), progress, "Uploading", size), size)
                except ClientError as error:
                    if _error_code(error) != "ConditionalRequestConflict":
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
            if _error_code(error) == "PreconditionFailed":
                return bool(error.response["ResponseMetadata"].get("RetryAttempts"))
            if _error_code(error) != "NoSuchUpload":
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
