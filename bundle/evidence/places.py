"""What a file's path in its run says about it, in any letter case and at any depth."""

from __future__ import annotations

import re
from urllib.parse import unquote

from evibag.cas.base.tree import is_relative_path

OCSF_PATH = "mcp-side/ocsf.jsonl"


def _within(folder: str) -> re.Pattern[str]:
    return re.compile(f"(?:^|/){folder}/", re.IGNORECASE)


EVALUATOR = _within("evaluator")
BLOBS = _within("evidence/blobs")
RECORDS = _within("evidence/records")
CAPTURE_PLANS = re.compile(r"(?:^|/)capture[-_]plans?(?:/|[^/]*\.json(?:\.[^/]*)?$)", re.IGNORECASE)
BACKEND_LOG = re.compile(r"mcp-side/(?:ocsf\.jsonl|tool[-_]calls\.jsonl|sessions/.+)|kali-side/.+\.log")
ENV_FILE = re.compile(r"(?:^|/)(?:\.env(?:[._-][^/]*)?|\.envrc|[^/]+\.env)$", re.IGNORECASE)

# Each matches one whole step of a path: a file, or a folder and so all that is in it.
_TOOLS = {
    "version-control": r"\.(?:git|hg|svn|bzr|jj|datalad|git(?:attributes|ignore|keep|modules|-credentials)|hgignore)",
    "dvc": r"\.dvcignore|[^/]*\.dvc",
    "file-browser": r"\.DS_Store|\._[^/]*|Icon\r|__MACOSX|\.Spotlight-V100|\.Trash(?:es|-\d+)?|\.fseventsd"
    r"|\.TemporaryItems|\.AppleDouble|Thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|\.directory|@eaDir|[^/]*:Zone\.Identifier",
    "editor": r"\.idea|\.vscode|\.[^/]*\.sw[a-p]|[^/]+~|\.#[^/]+|#[^/]+#|~\$[^/]+|\.~lock\.[^/]*#|\.ipynb_checkpoints",
    "cache": r"__pycache__|\.cache|\.(?:pytest|mypy|ruff)_cache|\.venv|\.tox|node_modules|\.nfs[0-9a-f]{16,}",
}
_TOOL_FILE = re.compile(
    "(?:^|/)(?:" + "|".join(f"({pattern})" for pattern in _TOOLS.values()) + r")(?:/|\Z)", re.IGNORECASE
)


def tool_of(path: str) -> str | None:
    """The kind of tool, such as `editor`, that leaves a file at this path. None for any other file."""
    match = _TOOL_FILE.search(path)
    return list(_TOOLS)[match.lastindex - 1] if match and match.lastindex else None


def paths_of(uri: str | None) -> list[str]:
    """The paths in the run that a URI may mean: as written, and percent-decoded.

    A URI with a scheme, an absolute path or a `..` step means none.
    """
    if uri is None or (":" in uri and ":" in uri.partition("/")[0]):
        return []
    path = uri.removeprefix("./")
    if "%" in path:
        return list(filter(is_relative_path, (path, unquote(path))))
    return [path] if is_relative_path(path) else []
