"""The address of a deposit's folder, and what each host refuses."""

import pytest

from evibag.cas.base.errors import EvibagError
from evibag.stages.catalogue.hosts import folder_url, refusals

HUB = "https://huggingface.co/datasets/lab/gates"


@pytest.mark.parametrize(
    ("typed", "folder"),
    [
        (" https://lab.example/a\n", "https://lab.example/a/"),
        ("http://127.0.0.1:8000", "http://127.0.0.1:8000/"),
        ("https://lab.example/é%20<b>/study.tar.zst", "https://lab.example/%C3%A9%20%3Cb%3E/"),
        ("https://zenodo.org/records/12", "https://zenodo.org/records/12/files/"),
        (HUB, f"{HUB}/resolve/main/"),
        (f"{HUB}/tree/v1/public", f"{HUB}/resolve/v1/public/"),
        ("https://github.com/lab/gates/releases/tag/v1", "https://github.com/lab/gates/releases/download/v1/"),
    ],
)
def test_an_address_becomes_the_folder_that_serves_the_files(typed, folder):
    assert folder_url(typed) == folder_url(folder) == folder


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "public/",
        "s3://bucket/a",
        "https://",
        "https://me:secret@lab.example/",
        "https://lab.example/?token=secret",
        "https://lab.example/#secret",
        "https://lab.example/a b",
        "https://lab.example/\udcff",
    ],
)
def test_what_is_no_public_folder_is_refused_and_not_repeated(typed):
    with pytest.raises(EvibagError) as caught:
        folder_url(typed)
    assert caught.value.exit_code == 2 and "secret" not in caught.value.message


@pytest.mark.parametrize(
    ("sizes", "hosts"),
    [
        ([2**31 - 1], []),
        ([2**31], ["GitHub"]),
        ([2 * 10**9] * 25, []),
        ([2 * 10**9] * 25 + [1], ["Zenodo"]),
        ([51 * 10**9], ["GitHub", "Zenodo"]),
        ([1, 0], ["Zenodo"]),
    ],
)
def test_each_host_has_its_limit(sizes, hosts):
    assert list(refusals({f"file{number}": size for number, size in enumerate(sizes)})) == hosts
