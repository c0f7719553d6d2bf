"""Checking documents against a JSON Schema, offline: no `$ref` is ever fetched."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NoReturn

from cas import strict_json
from cas.errors import requiring
from cas.strict_json import Json


def _never_fetch(uri: str) -> NoReturn:
    raise LookupError


@lru_cache(maxsize=32)
def compile_schema(schema: bytes) -> Callable[[Json], bool]:
    """Return the schema's test. Raises ValueError for a schema that cannot be used."""
    with requiring("jsonschema-rs", "Checking documents against their schemas"):
        import jsonschema_rs
    validator = jsonschema_rs.Draft202012Validator(
        strict_json.parse(schema), validate_formats=False, retriever=_never_fetch
    )
    return validator.is_valid
