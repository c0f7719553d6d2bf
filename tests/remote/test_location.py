import sys

import pytest

from evibag import remote as transport
from evibag.cas.base.errors import EvibagError
from evibag.remote.bucket import Location, parse_url


@pytest.mark.parametrize(
    ("url", "location"),
    [
        ("s3://evidence", Location("s3", "evidence", "")),
        ("S3://evidence/", Location("s3", "evidence", "")),
        ("s3://lab.evidence/year=2026/Study 4/", Location("s3", "lab.evidence", "year=2026/Study 4")),
        ("hf://buckets/Lab/evidence/a/b.tar", Location("hf", "Lab/evidence", "a/b.tar")),
        ("s3://evidence/" + "é" * 512, Location("s3", "evidence", "é" * 512)),
    ],
)
def test_a_url_is_read_and_written_back(url, location):
    assert parse_url(url) == location == parse_url(str(location))


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:secret@evidence/a",
        "s3://key:secret/with-slash@evidence",
        "s3://evidence/a?X-Amz-Signature=secret",
        "https://example.invalid/secret",
        "hf://datasets/secret/evidence",
        "hf://buckets/secret",
        "hf://buckets/../secret",
        "s3://evidence/secret/../a",
        "s3://evidence//secret",
        "s3://evidence/secret\n",
        "s3://evidence/secret\udcff",
        "s3://evidence/secret%2F",
        "s3://evidence/secret" + "a" * 1019,
        "secret.tar",
    ],
    ids=lambda url: ascii(url[:50]),
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(EvibagError) as caught:
        parse_url(url)
    assert caught.value.code == "remote.url" and "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "library", "extra"), [("s3://evidence", "boto3", "s3"), ("hf://buckets/a/b", "huggingface_hub", "hf")]
)
def test_a_missing_extra_is_named(cli, monkeypatch, sdk_settings, url, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"evibag.remote.{extra}", raising=False)
    monkeypatch.delattr(transport, extra, raising=False)
    assert f"pip install 'evibag[{extra}]'" in cli("push", "a.tar", url, "--unauthenticated", code=4).err
