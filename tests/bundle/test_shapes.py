"""A packaging schema is enforced in full, or refused."""

import pytest

from evibag.bundle.profiles.registry import READ
from evibag.bundle.profiles.shapes import pattern_of

COUNT = {"type": "integer", "minimum": 0, "maximum": 10**15 - 1}
CLOSED = {"type": "object", "additionalProperties": False, "properties": {"n": COUNT}, "required": ["n"]}


@pytest.mark.parametrize(
    "schema",
    [
        COUNT | {"minimum": 1},
        COUNT | {"maximum": 9},
        COUNT | {"multipleOf": 2},
        {"type": "string", "maxLength": 3},
        {"type": "string", "pattern": "a|b"},
        {"enum": ["a", 1], "type": "string"},
        {"type": "array", "items": COUNT, "minItems": 1},
        CLOSED | {"required": ["other"]},
        CLOSED | {"additionalProperties": True},
        CLOSED | {"properties": {"n": COUNT | {"exclusiveMinimum": 0}}},
    ],
)
def test_a_schema_that_would_not_be_enforced_is_refused(schema):
    assert pattern_of(CLOSED)
    with pytest.raises(ValueError, match="cannot enforce"):
        pattern_of(schema)


def test_every_released_schema_can_be_enforced():
    assert all(profile.shape(name) for profile in READ.values() for name in profile.schemas)
