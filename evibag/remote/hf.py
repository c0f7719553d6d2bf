"""Hugging Face buckets, through huggingface_hub's session, settings and token, with Xet for the bytes.

The service has no conditional write, so a name is looked up and then written. Callers name objects by their digests,
so two writers that race for a name write the same bytes.

`HfApi`'s bucket methods take no timeout, so this module makes their requests itself. The client's exceptions may hold
secrets, so their text is never passed on.
"""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, Literal

import httpx2
from hf_xet import (  # type: ignore[import-untyped]
    SKIP_SHA256,
    XetAuthenticationError,
    XetConfig,
    XetFileInfo,
    XetSession,
)
from huggingface_hub import constants, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff  # type: ignore[attr-defined]

from evibag.cas.base.errors import EvibagError
from evibag.cas.base.streams import Progress, reporting
from evibag.remote.bucket import Bucket, Chunks, Download, Location, quiet_log
from evibag.remote.codes import RemoteCode

_NEW_TOKEN = "Run `hf auth login --force` with a current token. HF_TOKEN, if it is set, comes first."

SILENCE = 30.0
"""The read timeout, in seconds, of API requests and downloads."""
STALL = 120.0
"""Seconds that an upload may make no progress. The server is slow to finish a large upload."""

_XET_SETTINGS = {
    # Xet would otherwise read gigabytes ahead of a slow consumer.
    "reconstruction.download_buffer_size": "256mb",
    "reconstruction.download_buffer_perfile_size": "128mb",
    "reconstruction.download_buffer_limit": "384mb",
    "telemetry.enabled": False,
}


def _denied(at: Location) -> EvibagError:
    return RemoteCode.DENIED(
        f"Access to {at.shown} was denied.", "Use a token with access to the bucket, and write access to save."
    )


def _server_error(response: httpx2.Response, at: Location) -> EvibagError:
    """Return the error for an HTTP reply that refused a request."""
    status = response.status_code
    if status == 401 and get_token() is None:
        return RemoteCode.CREDENTIALS("No Hugging Face token was found.", "Run `hf auth login`, or set HF_TOKEN.")
    if status == 401 and "expired" in response.headers.get("X-Error-Message", "").lower():
        return RemoteCode.EXPIRED("The Hugging Face token has expired.", _NEW_TOKEN)
    if status == 404 or response.headers.get("X-Error-Code") == "RepoNotFound":
        return RemoteCode.NO_BUCKET(f"There is no bucket {at.bucket_shown} that this token can see.")
    if status == 401:
        return RemoteCode.CREDENTIALS("The server does not accept the Hugging Face token.", _NEW_TOKEN)
    if status == 403:
        return _denied(at)
    return RemoteCode.FAILED(f"The server failed a request for {at.shown}, with HTTP status {status}.")


@contextmanager
def _translating_errors(at: Location) -> Iterator[None]:
    """Turn the client's exceptions into `EvibagError`s. It catches widely, so wrap only calls to the client."""
    try:
        yield
    except HfHubHTTPError as error:
        raise _server_error(error.response, at) from None
    except XetAuthenticationError:
        raise _denied(at) from None
    except OfflineModeIsEnabled:
        raise RemoteCode.SETTINGS("The Hugging Face client is set to stay offline.", "Unset HF_HUB_OFFLINE.") from None
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, httpx2.LocalProtocolError):
        raise RemoteCode.SETTINGS(
            "HF_ENDPOINT or the Hugging Face token is not well formed.", "Check HF_ENDPOINT and HF_TOKEN."
        ) from None
    except (httpx2.TransportError, ConnectionError, TimeoutError) as error:
        # Xet reports an HTTP refusal, such as a read-only token meets, as a ConnectionError.
        if refused := re.search(r"HTTP status \w+ error \((\d{3})", str(error)):
            raise _server_error(httpx2.Response(int(refused[1])), at) from None
        raise RemoteCode.UNREACHABLE(
            f"The server for {at.bucket_shown} cannot be reached, hung up or stayed silent.",
            "Check the network, any proxy and HF_ENDPOINT, and run the same command.",
        ) from None
    except (httpx2.HTTPError, OSError, RuntimeError, ValueError, KeyError, TypeError, AttributeError):
        # Xet's own failures, and replies that are not the Hub's, have no type of their own.
        raise RemoteCode.FAILED(f"The Hugging Face client could not complete the transfer of {at.shown}.") from None


@contextmanager
def _aborting_if_stalled(at: Location, session: Any, commit: Any) -> Iterator[None]:
    """Abort Xet's `session`, and raise `remote.unreachable`, if `commit` makes no progress for `STALL` seconds.

    Xet's own timeout does not end a stalled upload, and a short timeout could cut off a slow one.
    """
    finished, stalled = threading.Event(), threading.Event()
    bytes_done = attrgetter("total_bytes", "total_bytes_completed", "total_transfer_bytes_completed")

    def watch() -> None:
        last, since = bytes_done(commit.progress()), time.monotonic()
        while not finished.wait(STALL / 20):
            if (now := bytes_done(commit.progress())) != last:
                last, since = now, time.monotonic()
            elif time.monotonic() - since >= STALL:
                stalled.set()
                session.sigint_abort()
                return

    watcher = threading.Thread(target=watch, name="evibag-stall")
    watcher.start()
    try:
        yield
    except BaseException:
        if stalled.is_set():
            raise RemoteCode.UNREACHABLE(f"The upload of {at.shown} stood still for {STALL:.0f} seconds.") from None
        raise
    finally:
        finished.set()
        watcher.join()


@contextmanager
def connect() -> Iterator[Bucket]:
    """Open Hugging Face's buckets, with the client's log silenced."""
    with quiet_log("huggingface_hub"):
        yield HuggingFace()


def _url(at: Location, route: str) -> str:
    return f"{constants.ENDPOINT}/api/buckets/{at.bucket}{route}"


def _call(method: Literal["GET", "POST"], at: Location, route: str, body: object = None) -> Any:
    """Make a request to the bucket's API, with retries, and return the JSON reply."""
    headers = build_hf_headers()
    if body is not None:
        headers["Content-Type"] = "application/x-ndjson" if route == "/batch" else "application/json"
    response = http_backoff(
        method,
        _url(at, route),
        headers=headers,
        content=None if body is None else f"{json.dumps(body)}\n",
        timeout=SILENCE,
        max_retries=3,
        retry_on_exceptions=(httpx2.NetworkError, httpx2.RemoteProtocolError),
        retry_on_status_codes=(408, 409, 429, 500, 502, 503, 504),
    )
    hf_raise_for_status(response)
    return response.json()


def _xet_access(at: Location, kind: Literal["read", "write"]) -> dict[str, object]:
    """Get a short-lived Xet token for the bucket, as keyword arguments for a `XetSession`."""
    route = f"/xet-{kind}-token"
    grant = _call("GET", at, route)
    return {
        "endpoint": grant["casUrl"],
        "token": grant["accessToken"],
        "token_expiry_unix_secs": grant["exp"],
        "token_refresh_url": _url(at, route),
        "token_refresh_headers": build_hf_headers(),
    }


def _download(at: Location, xet_hash: str, size: int) -> Generator[bytes, None, None]:
    if not size:
        return
    timeouts = {"client.read_timeout": f"{SILENCE * 1000:.0f}ms", "client.retry_max_attempts": 2}
    with _translating_errors(at):
        session = XetSession(config=XetConfig().with_config(_XET_SETTINGS | timeouts))
        group = session.new_download_stream_group(**_xet_access(at, "read"))
        received = 0
        for chunk in group.download_stream(XetFileInfo(xet_hash, size)):
            received += len(chunk)
            yield chunk
    # When Xet gives up, its stream may just end, which would pass for a damaged object.
    if received < size:
        raise RemoteCode.UNREACHABLE(f"The connection was lost, or stayed silent, while reading {at.shown}.")


def _upload(at: Location, chunks: Iterator[bytes]) -> str:
    """Upload bytes to Xet's storage, and return their Xet hash. They have no name in the bucket yet."""
    session = XetSession(config=XetConfig().with_config(_XET_SETTINGS))
    commit = session.new_upload_commit(**_xet_access(at, "write"))
    with _aborting_if_stalled(at, session, commit), commit:
        stream = commit.start_upload_stream(sha256=SKIP_SHA256)
        for chunk in chunks:
            stream.write(chunk)
        return str(stream.finish().xet_info.hash)


class HuggingFace(Bucket):
    """The Hub's buckets. A bucket is public or private as a whole."""

    def is_public(self, at: Location) -> bool:
        with _translating_errors(at):
            return _call("GET", at, "")["private"] is not True

    def would_be_public(self, at: Location, prefix: Location) -> bool:
        return self.is_public(at)

    def find(self, at: Location) -> Download | None:
        with _translating_errors(at):
            for file in _call("POST", at, "/paths-info", {"paths": [at.path]}):
                if file["path"] == at.path:
                    return Download(file["size"], _download(at, file["xetHash"], file["size"]))
        return None

    def create(self, at: Location, chunks: Chunks, size: int, progress: Progress) -> bool:
        with _translating_errors(at):
            xet_hash = _upload(at, reporting(chunks(), progress, "Uploading", size))
            addition = {"type": "addFile", "path": at.path, "xetHash": xet_hash, "mtime": time.time_ns() // 10**6}
            if _call("POST", at, "/batch", addition).get("failed"):
                raise RemoteCode.FAILED(f"The server did not accept {at.shown}.")
        return True
