import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import MAX_DEPTH, MAX_DIGITS, JsonError

tricky_text = st.text(st.sampled_from('[]{}"\\,:aé\n'), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | tricky_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tricky_text, inner, max_size=3),
)


def depth(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if children is None else 1 + max(map(depth, children), default=0)


@given(values)
def test_the_depth_limit_is_exact_whatever_the_strings_hold(value):
    for _ in range(MAX_DEPTH - depth(value)):
        value = [value, "]]\\"]
    assert strict_json.parse(json.dumps(value).encode()) == value
    with pytest.raises(JsonError, match="nested"):
        strict_json.parse(json.dumps({"a": value}).encode())


@pytest.mark.parametrize("text", [b"[" * 200_000, b'{"a":' * 200_000, b"[[]," * 200_000])
def test_unclosed_nesting_is_refused_without_recursing(text):
    with pytest.raises(JsonError, match="nested"):
        strict_json.parse_lenient(text)


@pytest.mark.parametrize(
    ("text", "flaw"),
    [
        (b'{"a":1,"a":2}', "duplicate-key"),
        (b"[NaN]", "non-finite-number"),
        (b"[-Infinity]", "non-finite-number"),
        (b"[1e999]", "non-finite-number"),
        (b'["\\ud800"]', "lone-surrogate"),
        (b'{"\\uDC00":1}', "lone-surrogate"),
        (b'["\\ud83d\\ude00"]', None),
        (b'\xef\xbb\xbf {"a":\r\n1}\r\n', None),
    ],
)
def test_flaws_are_named(text, flaw):
    assert strict_json.parse_flawed(text)[1] == flaw
    if flaw:
        with pytest.raises(JsonError):
            strict_json.parse(text)


def test_integers_are_exact_up_to_the_limit():
    assert strict_json.parse(b"9" * MAX_DIGITS) == 10**MAX_DIGITS - 1
    with pytest.raises(JsonError, match="digits"):
        strict_json.parse(b"9" * (MAX_DIGITS + 1))


def test_errors_quote_nothing():
    for text in (b'{"password": hunter2}', b'"hunter2\xff"'):
        with pytest.raises(JsonError) as caught:
            strict_json.parse(text)
        assert "hunter2" not in str(caught.value)
