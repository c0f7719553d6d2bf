"""Checking documents against a JSON Schema, offline: no `$ref` is ever fetched."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NoReturn

from evibag.cas.base import strict_json
from evibag.cas.base.errors import requiring
from evibag.cas.base.strict_json import Json

Test = Callable[[Json], bool]


def _never_fetch(uri: str) -> NoReturn:
    raise LookupError


def as_test(schema: Json) -> Test:
    """Return a function that is true for the values that the schema admits. Raises ValueError for a bad schema."""
    with requiring("jsonschema-rs", "Checking documents against their schemas"):
        import jsonschema_rs
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=False, retriever=_never_fetch).is_valid


@lru_cache(maxsize=32)
def compile_schema(schema: bytes) -> Test:
    """`as_test`, for a schema that is not parsed yet."""
    return as_test(strict_json.parse(schema))
