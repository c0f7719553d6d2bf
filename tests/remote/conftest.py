import shutil

import pytest

import evibag
from tests.remote.fixtures import hub, minio, remote, s3, sdk_settings  # noqa: F401
from tools.run_builder import example


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    run, key = example(folder / "run"), folder / "files" / "key"
    evibag.keygen(key)
    ways = {"bundle.tar": {"projections": "jsonl"}, "other.tar": {}, "small.tar.zst": {"compress": "zstd"}}
    trust = evibag.Trust.of(pin=run.pin)
    return key.parent, {
        name: evibag.export(run.path, key.parent / name, trust, key=key, store=folder / "store", **way)
        for name, way in ways.items()
    }


@pytest.fixture
def bundle(exported, tmp_path):
    """`bundle.tar`, with `other.tar` and `small.tar.zst` beside it, all signed for `key.pub`. They are built once."""
    shutil.copytree(exported[0], tmp_path, dirs_exist_ok=True)
    return exported[1]["bundle.tar"]
