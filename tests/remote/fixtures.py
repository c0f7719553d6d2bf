"""Buckets for tests. The SDKs get dummy credentials, and no endpoint but the test's own server."""

import functools
import os
import time
from types import SimpleNamespace

import pytest

from tests.remote import servers


@pytest.fixture(scope="session")
def sdk_settings(tmp_path_factory):
    """Held for the session, since MinIO's client and Xet read their settings once."""
    home = tmp_path_factory.mktemp("sdk-home")
    with pytest.MonkeyPatch.context() as patch, servers.closed_port() as port:
        for name in list(os.environ):
            if name.startswith(("AWS_", "HF_", "HUGGING")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        settings = {
            "AWS_ACCESS_KEY_ID": servers.ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": servers.SECRET_KEY,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(home / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(home / "none"),
            "BOTO_CONFIG": str(home / "none"),
            "AWS_MAX_ATTEMPTS": "1",
            "HF_TOKEN": servers.TOKEN,
            "HF_ENDPOINT": f"http://127.0.0.1:{port}",
            "HF_HOME": str(home),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
            "HF_XET_TELEMETRY_ENABLED": "false",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        yield settings


@pytest.fixture(scope="session")
def minio(program, sdk_settings, tmp_path_factory):
    import boto3
    import botocore.session

    with (
        servers.minio(program("minio"), tmp_path_factory.mktemp("minio")) as port,
        pytest.MonkeyPatch.context() as patch,
    ):
        # Each new session would otherwise parse S3's API description again, which takes longer than most tests.
        patch.setattr(botocore.session, "create_loader", functools.cache(botocore.session.create_loader))
        yield port, boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{port}")


@pytest.fixture
def s3(minio, monkeypatch):
    with servers.S3Relay(*minio) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", relay.endpoint)
        for pauses in ("evibag.remote.s3.CONFLICT_PAUSES", "evibag.remote.s3.PAUSES"):
            monkeypatch.setattr(pauses, (0, 0, 0))
        yield relay


@pytest.fixture
def hub(sdk_settings, tmp_path_factory, monkeypatch):
    with servers.Hub(tmp_path_factory.mktemp("xet")) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.endpoint)
        # The client may have been imported, and have read its settings, before any fixture ran.
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.endpoint)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", f"{sdk_settings['HF_HOME']}/token")
        monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(**vars(time) | {"sleep": float}))
        yield server


@pytest.fixture(params=["s3", "hub"])
def remote(request):
    """An empty private bucket at each provider in turn."""
    return request.getfixturevalue(request.param)
