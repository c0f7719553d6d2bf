"""The media type of a study's own file, by its name: in its inventory and in its catalogue alike."""

_MEDIA_TYPES = {
    "cff": "application/yaml",
    "csv": "text/csv",
    "html": "text/html",
    "json": "application/json",
    "md": "text/markdown",
    "parquet": "application/vnd.apache.parquet",
    "pdf": "application/pdf",
    "txt": "text/plain",
    "yaml": "application/yaml",
    "yml": "application/yaml",
}


def media_type_of(name: str) -> str:
    _, dot, suffix = name.lower().rpartition(".")
    return _MEDIA_TYPES[suffix] if dot and suffix in _MEDIA_TYPES else "application/octet-stream"
