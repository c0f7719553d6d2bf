"""Hugging Face buckets, through huggingface_hub and its own settings and token.

The service has no conditional write, so a name is looked up and then written. Callers make names
from content, and so two that race for one name write the same bytes.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from hf_xet import XetConfig, XetFileInfo, XetSession  # type: ignore[import-untyped]
from huggingface_hub import BucketFile, HfApi
from huggingface_hub.utils import build_hf_headers, disable_progress_bars  # type: ignore[attr-defined]

from evibag.cas.base.errors import attempting
from evibag.cas.base.files import write_all
from evibag.cas.base.scratch import scratch, sweep
from evibag.cas.base.streams import Progress, reporting, silent
from evibag.remote.bucket import Bucket, Download
from evibag.remote.codes import RemoteCode
from evibag.remote.hf_failures import diagnosed
from evibag.remote.location import Location
from evibag.remote.muting import muted

# Xet would otherwise read gigabytes ahead of a slow consumer.
_XET_SETTINGS = {
    "reconstruction.download_buffer_size": "256mb",
    "reconstruction.download_buffer_perfile_size": "128mb",
    "reconstruction.download_buffer_limit": "384mb",
    "telemetry.enabled": False,
}


@contextmanager
def connect() -> Iterator[Bucket]:
    with muted("huggingface_hub"):
        yield HuggingFace(HfApi())


@contextmanager
def _staged(chunks: Iterable[bytes]) -> Iterator[Path]:
    """A private copy, since the client uploads only from a path or from memory."""
    folder = Path(tempfile.gettempdir())
    with attempting("write a temporary file (TMPDIR chooses where)"):
        sweep(folder)
        with scratch(folder, folder=False) as (path, descriptor):
            for chunk in chunks:
                write_all(descriptor, chunk)
            yield path


class HuggingFace(Bucket):
    def __init__(self, api: HfApi) -> None:
        self._api = api

    def require_private(self, at: Location) -> None:
        with diagnosed(at):
            private = self._api.bucket_info(at.bucket).private
        if private is not True:
            raise RemoteCode.NOT_PRIVATE(f"{at.bucket_shown} is not private.")

    def find(self, at: Location) -> Download | None:
        with diagnosed(at):
            files = [file for file in self._api.get_bucket_paths_info(at.bucket, [at.path]) if file.path == at.path]
        return Download(files[0].size, self._streamed(at, files[0])) if files else None

    def _streamed(self, at: Location, file: BucketFile) -> Generator[bytes, None, None]:
        """What `download_bucket_files` does, as a stream: that call can only write a whole file."""
        if not file.size:
            return
        with diagnosed(at):
            route = self._api.get_bucket_file_metadata(at.bucket, at.path).xet_file_data.refresh_route
            session = XetSession(config=XetConfig().with_config(_XET_SETTINGS))
            group = session.new_download_stream_group(token_refresh_url=route, token_refresh_headers=build_hf_headers())
            yield from group.download_stream(XetFileInfo(file.xet_hash, file.size))

    def create(self, at: Location, chunks: Iterable[bytes], size: int, progress: Progress) -> bool:
        # The client takes no callback for an upload, so on a terminal its own bar shows the progress.
        with (
            _staged(reporting(chunks, progress, "Staging", size)) as path,
            nullcontext() if progress is not silent and os.isatty(2) else disable_progress_bars(),
            diagnosed(at),
        ):
            progress("Uploading", 0, None)
            self._api.batch_bucket_files(at.bucket, add=[(path, at.path)])
        return True
