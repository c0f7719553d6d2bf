"""A bucket on a MinIO that the benchmark starts on loopback. Its clients inherit none of the user's settings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bench.measure import clear, execute, on_path
from bench.ours import OURS, ROOT, Evibag
from tests.remote import servers

URL = "s3://benchmark"

_CREATE = "import boto3; boto3.client('s3').create_bucket(Bucket='benchmark')"
_EMPTY = """
import boto3
for stored in boto3.resource("s3").Bucket("benchmark").objects.all():
    stored.delete()
"""


@contextmanager
def serving(folder: Path, evibag: Evibag) -> Iterator[Evibag]:
    """Yield an evibag for which `URL` is an empty, private bucket."""
    clear(folder)
    with servers.minio(on_path("minio", "minio-server"), folder) as port:
        settings = {
            "PYTHONPATH": ROOT if evibag is OURS else "",
            "HOME": folder,
            "BOTO_CONFIG": folder / "none",
            "AWS_ACCESS_KEY_ID": servers.ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": servers.SECRET_KEY,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        client = replace(evibag, prefix=("env", "-i", *(f"{name}={value}" for name, value in settings.items())))
        execute(client.python(_CREATE))
        yield client


def empty(client: Evibag) -> None:
    execute(client.python(_EMPTY))
