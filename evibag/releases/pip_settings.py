"""Where pip would look for packages, as settings for uv, which reads none of pip's.

Whoever has pointed pip at their own index must not be sent to the public one. The settings go in
the environment, since an index's address may hold a password and any user can see a command line.
"""

from __future__ import annotations

import configparser
import os
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from evibag.bundle.codes import Code
from evibag.cas.base.errors import shown

_UV_NAMES_AN_INDEX = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_CONFIG_FILE")
_AS_THEY_ARE = (
    ("index-url", "UV_DEFAULT_INDEX"),
    ("trusted-host", "UV_INSECURE_HOST"),
    ("proxy", "HTTPS_PROXY"),
    ("proxy", "HTTP_PROXY"),
)


def _files() -> list[Path]:
    """In the order in which pip reads them; the last one wins."""
    named, home = os.environ.get("PIP_CONFIG_FILE"), Path(os.path.expanduser("~"))
    if named == os.devnull:
        return []
    system = [Path(folder, "pip") for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    system += [Path("/Library/Application Support/pip"), Path("/etc")]
    user = [home / ".pip", Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
    user.append(home / "Library/Application Support/pip")
    folders = [*system, *([] if named and os.path.exists(named) else user), Path(sys.prefix)]
    return [folder / "pip.conf" for folder in folders] + ([Path(named)] if named else [])


def _spelled(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _settings() -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, "utf-8-sig")
        except (configparser.Error, UnicodeError):
            raise Code.RELEASES_UNAVAILABLE(
                f"pip's settings in {shown(path)} cannot be read, so your package index is not known.",
                "Mend the file; `pip config debug` shows the fault.",
            ) from None
        for section in filter(parser.has_section, sections):
            sections[section] |= {_spelled(name): value for name, value in parser.items(section)}
    variables = {_spelled(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")}
    return {name: value for layer in (*sections.values(), variables) for name, value in layer.items() if value}


def _places(listed: str) -> list[str]:
    """pip passes over a folder that is not there, and uv would stop. uv also runs in another folder."""
    places = []
    for place in listed.split():
        if "://" in place and not place.startswith("file:"):
            places.append(place)
            continue
        path = unquote(urlsplit(place).path) if place.startswith("file:") else os.path.expanduser(place)
        if os.path.exists(path):
            places.append(Path(path).absolute().as_uri())
    return places


def for_uv() -> tuple[list[str], dict[str, str]]:
    """uv's flags, and its environment. A variable that is already set stays as it is."""
    settings = _settings()
    if any(map(os.environ.get, _UV_NAMES_AN_INDEX)):
        settings = {name: value for name, value in settings.items() if "index" not in name and name != "find-links"}
    variables = {variable: settings.get(name, "") for name, variable in _AS_THEY_ARE}
    variables["UV_EXTRA_INDEX_URL"] = " ".join(_places(settings.get("extra-index-url", "")))
    variables["UV_FIND_LINKS"] = ",".join(_places(settings.get("find-links", "")))
    for name, variable in (("cert", "SSL_CERT_FILE"), ("client-cert", "SSL_CLIENT_CERT")):
        if name in settings:
            variables[variable] = os.path.abspath(os.path.expanduser(settings[name]))
    no_index = settings.get("no-index", "").lower() in ("1", "on", "t", "true", "y", "yes")
    return ["--no-index"] if no_index else [], {name: value for name, value in variables.items() if value} | os.environ
