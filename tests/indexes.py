"""A package index in a folder, whose wheels only rename the installed releases. pip and the process are real."""

import os
import zipfile
from pathlib import Path


def offer(monkeypatch, folder="wheels", **releases):
    """Make `folder` the only index, by pip's settings."""
    Path(folder).mkdir(exist_ok=True)
    for name, release in releases.items():
        about = f"{name}-{release}.dist-info"
        with zipfile.ZipFile(Path(folder, f"{name}-{release}-py3-none-any.whl"), "w") as wheel:
            wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n")
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{about}/RECORD", "")
    isolate(monkeypatch)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", folder)


def isolate(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", os.path.abspath("config"))
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
