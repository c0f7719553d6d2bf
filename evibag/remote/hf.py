"""Hugging Face buckets, through huggingface_hub's session, settings and token, and Xet for the bytes.

The service has no conditional write, so a name is looked up and then written. Callers make names
from content, and so two that race for one name write the same bytes.

Nothing waits for ever. `HfApi`'s bucket methods take no timeout, so their four requests are made here.
"""

from __future__ import annotations

import json
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import httpx2
from hf_xet import SKIP_SHA256, XetConfig, XetFileInfo, XetSession  # type: ignore[import-untyped]
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff  # type: ignore[attr-defined]

from evibag.cas.base.streams import Progress, reporting
from evibag.remote.bucket import Bucket, Chunks, Download
from evibag.remote.codes import RemoteCode
from evibag.remote.hf_failures import diagnosed
from evibag.remote.location import Location
from evibag.remote.muting import muted
from evibag.remote.stalling import ended_if_stalled

SILENCE = 30.0
"""Seconds that the Hub, or a download, may say nothing."""
STALL = 120.0
"""Seconds that an upload may stand still. The server takes a while over a large one's last step."""

_XET_SETTINGS = {
    # Xet would otherwise read gigabytes ahead of a slow consumer.
    "reconstruction.download_buffer_size": "256mb",
    "reconstruction.download_buffer_perfile_size": "128mb",
    "reconstruction.download_buffer_limit": "384mb",
    "telemetry.enabled": False,
}


@contextmanager
def connect() -> Iterator[Bucket]:
    with muted("huggingface_hub"):
        yield HuggingFace()


def _url(at: Location, route: str) -> str:
    return f"{constants.ENDPOINT}/api/buckets/{at.bucket}{route}"


def _call(method: Literal["GET", "POST"], at: Location, route: str, body: object = None) -> Any:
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
    route = f"/xet-{kind}-token"
    grant = _call("GET", at, route)
    return {
        "endpoint": grant["casUrl"],
        "token": grant["accessToken"],
        "token_expiry_unix_secs": grant["exp"],
        "token_refresh_url": _url(at, route),
        "token_refresh_headers": build_hf_headers(),
    }


def _streamed(at: Location, xet_hash: str, size: int) -> Generator[bytes, None, None]:
    if not size:
        return
    patience = {"client.read_timeout": f"{SILENCE * 1000:.0f}ms", "client.retry_max_attempts": 2}
    with diagnosed(at):
        session = XetSession(config=XetConfig().with_config(_XET_SETTINGS | patience))
        group = session.new_download_stream_group(**_xet_access(at, "read"))
        received = 0
        for chunk in group.download_stream(XetFileInfo(xet_hash, size)):
            received += len(chunk)
            yield chunk
    # When Xet gives up, its stream may just end, which would pass for a damaged object.
    if received < size:
        raise RemoteCode.UNREACHABLE(f"The connection was lost, or stayed silent, while reading {at.shown}.")


def _uploaded(at: Location, chunks: Iterator[bytes]) -> str:
    """Return the Xet hash of bytes that have no name yet."""
    session = XetSession(config=XetConfig().with_config(_XET_SETTINGS))
    commit = session.new_upload_commit(**_xet_access(at, "write"))
    stalled = RemoteCode.UNREACHABLE(f"The upload of {at.shown} stood still for {STALL:.0f} seconds.")

    def amounts() -> tuple[int, ...]:
        report = commit.progress()
        return report.total_bytes, report.total_bytes_completed, report.total_transfer_bytes_completed

    # Xet's own timeout is no bound on a whole upload's silence, and a short one could cut a slow upload.
    with ended_if_stalled(amounts, STALL, session.sigint_abort, stalled), commit:
        stream = commit.start_upload_stream(sha256=SKIP_SHA256)
        for chunk in chunks:
            stream.write(chunk)
        return str(stream.finish().xet_info.hash)


class HuggingFace(Bucket):
    def is_public(self, at: Location) -> bool:
        with diagnosed(at):
            return _call("GET", at, "")["private"] is not True

    def would_be_public(self, at: Location, prefix: Location) -> bool:
        return self.is_public(at)

    def find(self, at: Location) -> Download | None:
        with diagnosed(at):
            for file in _call("POST", at, "/paths-info", {"paths": [at.path]}):
                if file["path"] == at.path:
                    return Download(file["size"], _streamed(at, file["xetHash"], file["size"]))
        return None

    def create(self, at: Location, chunks: Chunks, size: int, progress: Progress) -> bool:
        with diagnosed(at):
            xet_hash = _uploaded(at, reporting(chunks(), progress, "Uploading", size))
            addition = {"type": "addFile", "path": at.path, "xetHash": xet_hash, "mtime": time.time_ns() // 10**6}
            if _call("POST", at, "/batch", addition).get("failed"):
                raise RemoteCode.FAILED(f"The server did not accept {at.shown}.")
        return True
