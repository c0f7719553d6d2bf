"""Facts about the hosts of deposits: the address at which each serves files, and which files each refuses."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import quote

from evibag.bundle import paths
from evibag.bundle.report.words import size_in_words
from evibag.cas.base.errors import CasCode

GITHUB_FILE_BYTES = 2 << 30
"""Each file of a release must be smaller than this."""
ZENODO_RECORD_BYTES = 50 * 10**9
"""The most that the files of one record may add up to."""

_FOLDER = re.compile(r"https?://(?:[\w.-]+|\[[\da-f:.]+\])(?::\d+)?(?:/[^\s?#]*)?", re.ASCII | re.IGNORECASE)
# The page that a browser shows, and the folder from which that host serves the files themselves.
_FOLDER_OF_PAGE = {
    r"(https://(?:sandbox\.)?zenodo\.org/records?/\d+)/": r"\1/files/",
    r"(https://huggingface\.co/datasets/[^/]+/[^/]+)/": r"\1/resolve/main/",
    r"(https://huggingface\.co/datasets/[^/]+/[^/]+)/(?:tree|blob)/(.+)": r"\1/resolve/\2",
    r"(https://github\.com/[^/]+/[^/]+/releases)/tag/(.+)": r"\1/download/\2",
}


def folder_url(typed: str) -> str:
    """Return the URL given to `--files-at` in the form to which a file's name is appended.

    The URL is published, so one with credentials or a query is refused, and the message does not repeat it.
    """
    if not _FOLDER.fullmatch(url := typed.strip()) or not url.isprintable():
        raise CasCode.USAGE(
            "--files-at needs an http(s) URL with no user name, password, query, fragment or space.",
            "Give the public address of the deposit's folder, such as https://zenodo.org/records/1234/files.",
        )
    url = quote(url, safe="%/:@!$&*+,;=[]").removesuffix(f"/{paths.DEPOSITED}").rstrip("/") + "/"
    for page, folder in _FOLDER_OF_PAGE.items():
        if match := re.fullmatch(page, url):
            return match.expand(folder)
    return url


def refusals(sizes: Mapping[str, int]) -> dict[str, str]:
    """Map each host that would refuse files of these names and sizes to the reason."""
    reasons = {}
    if large := [f"{name} is {size_in_words(size)}" for name, size in sizes.items() if size >= GITHUB_FILE_BYTES]:
        reasons["GitHub"] = f"{', '.join(large)}, which is too large: each file of a release must be under 2 GiB"
    if (total := sum(sizes.values())) > ZENODO_RECORD_BYTES:
        reasons["Zenodo"] = f"the files are {total / 10**9:.1f} GB in all, which is too large: a record holds 50 GB"
    elif empty := [name for name, size in sizes.items() if not size]:
        reasons["Zenodo"] = f"it takes no empty file; make the study again with --drop {' --drop '.join(empty)}"
    return reasons
