"""Checking documents against a JSON Schema, offline: no `$ref` is ever fetched.

jsonschema-rs gives the verdict, being two hundred times faster. jsonschema explains a failure.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NoReturn

from evibag.cas.base import strict_json
from evibag.cas.base.errors import requiring
from evibag.cas.base.strict_json import Json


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


def explain(schema: bytes, value: Json) -> tuple[tuple[str | int, ...], str]:
    """Where the value fails, and the keyword that it breaks."""
    import jsonschema

    faults = []
    for error in jsonschema.Draft202012Validator(strict_json.parse(schema)).iter_errors(value):
        lacking: list[str] = []
        if error.validator == "required":
            lacking = [name for name in error.validator_value if name not in error.instance]
        faults.append(((*error.absolute_path, *lacking[:1]), str(error.validator)))
    return min(faults, key=str, default=((), "invalid"))
