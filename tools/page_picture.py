"""Writes the picture of the example study's page. It needs Chromium.

python -m tools.page_picture docs/page.png
"""

import sys
import tempfile
from pathlib import Path

import evibag
from tools.browser import Browser
from tools.study_builder import example_study

CITATION = Path(__file__).parents[1] / "docs/example-study/CITATION.cff"


def picture(folder: Path) -> bytes:
    study, bundle, page = example_study(folder / "example"), folder / "study.tar", folder / "study.html"
    evibag.keygen(folder / "key")
    evibag.study(
        study.path / "runs",
        bundle,
        evibag.Trust.of(pin=[run.pin for run in study.runs.values()]),
        add=[study.document, CITATION],
        key=folder / "key",
        store=folder / "store",
        jobs=1,
    )
    evibag.inspect(bundle, html=page)
    with Browser("chromium", folder / "profile") as browser:
        browser.call("Emulation.setScrollbarsHidden", hidden=True)
        browser.open(page, width=1040, height=950)
        return browser.picture()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        Path(sys.argv[1]).write_bytes(picture(Path(scratch)))
