"""Downloading a bundle for the commands that read their sources more than once, or in other processes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

from evibag.cas.base.arguments import StrPath, Url, pasteable, paths_or_urls
from evibag.cas.base.errors import EvibagError, attempting, shown
from evibag.cas.base.files import private_folder
from evibag.cas.base.streams import Progress, reporting

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Result = TypeVar("Result", bound="DataclassInstance")


def _download(url: Url, folder: Path, progress: Progress) -> Path:
    """Save a file under the last segment of the URL's path, since a study labels a run by its file's name."""
    from evibag.bundle.reader.storage import open_url  # It loads the verifier, which a warm export does not need.

    name = re.sub(r"[^\w.-]", "_", unquote(url.public.rpartition("/")[2]), flags=re.ASCII)[-200:].lstrip(".")
    path = folder / (name or "download")
    with open_url(url, progress, whole=True) as remote, path.open("xb") as file:
        file.writelines(reporting(remote.read(0), progress, "Downloading", remote.size))
    return path


@dataclass(frozen=True)
class LocalSources:
    """A path for each source, in the order given."""

    paths: list[Path]
    urls: dict[Path, Url]
    """The URL of each downloaded source, by its local path."""

    def _with_urls(self, text: str) -> str:
        for path, url in self.urls.items():
            text = text.replace(shown(path), shown(url)).replace(pasteable([str(path)]), pasteable([url.public]))
        return text

    def reword(self, error: EvibagError) -> None:
        """Make an error name the URL of each downloaded source, and not its temporary file."""
        error.message, error.hint = self._with_urls(error.message), self._with_urls(error.hint)

    def renamed(self, result: Result) -> Result:
        """Return an export's or a study's result, a failure or a plan, with URLs in place of the temporary files."""
        fields = vars(result)
        if error := fields.get("error") or fields.get("refusal"):
            self.reword(error)
        if lacking := fields.get("why_lacking"):
            result = replace(result, why_lacking={label: self._with_urls(why) for label, why in lacking.items()})
        if passed := fields.get("passed_over"):
            result = replace(result, passed_over=tuple(self.urls.get(path, path) for path in passed))
        source = self.urls.get(fields["source"])
        return replace(result, source=source) if source else result


@contextmanager
def local_sources(sources: StrPath | Iterable[StrPath], progress: Progress) -> Iterator[LocalSources]:
    """Download each source that is a URL, without verifying it, to a private file that is deleted on exit."""
    local = LocalSources([], {})
    with ExitStack() as held:
        for source in paths_or_urls(sources):
            if isinstance(source, Url):
                with attempting("write a temporary file (TMPDIR chooses where)"):
                    path = _download(source, held.enter_context(private_folder()), progress)
                local.urls[path], source = source, path
            local.paths.append(source)
        try:
            yield local
        except EvibagError as error:
            local.reword(error)
            raise
