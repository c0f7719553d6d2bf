"""Reading in pieces gives exactly what reading the whole does, value or error."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evibag.cas.base import json_parts, strict_json
from evibag.cas.base.json_parts import LongArray, read_long

ITEMS = ",".join(f'{{"n":{n}}}' for n in range(9))
MISLEADING = st.sampled_from(["},{", '"list":[', "]}", "a"])
VALUES = st.recursive(
    st.integers() | MISLEADING,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("list") | MISLEADING, inner, max_size=3),
)


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr(json_parts, "PIECE", 8)


def plain(value):
    return {name: list(field) if type(field) is LongArray else field for name, field in value.items()}


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except strict_json.JsonError as error:
        return str(error)


def test_a_long_array_comes_in_pieces():
    assert read_long(f'{{"list":[{ITEMS}],"z":1}}'.encode(), ["list"], lambda value: type(value["list"])) is LongArray


@given(VALUES, st.lists(st.dictionaries(MISLEADING, VALUES), max_size=6), VALUES, st.sampled_from([None, 1]))
def test_any_value_is_read_as_it_is(before, items, after, indent):
    value = {"a": before, "list": items, "z": after}
    assert read_long(json.dumps(value, indent=indent).encode(), ["list"], plain) == value


@pytest.mark.parametrize(
    "text",
    [
        '{"list":[ITEMS],"list":[]}',
        '{"list":[ITEMS,{"n":1,"n":2},ITEMS]}',
        '{"list":[ITEMS,{"n":1e999},ITEMS]}',
        '{"list":[ITEMS],[ITEMS]}',
        '{"list":[ITEMS],"other":[ITEMS]}',
        '{"a":{"list":[ITEMS]},"list":[ITEMS]}',
        '{"a\\"list":[ITEMS],"list":[]}',
        '{"list":[ITEMS,,ITEMS]}',
        '{"list":[ITEMS]} x',
        *('{"list":[ITEMS,{"n":' + "[" * depth + "]" * depth + "},ITEMS]}" for depth in (61, 62)),
    ],
)
def test_a_flaw_in_any_piece_counts_even_if_the_array_is_never_read(text):
    data = text.replace("ITEMS", ITEMS).encode()
    assert outcome(read_long, data, ["list"], plain) == outcome(strict_json.parse, data)
    assert outcome(read_long, data, ["list"], len) == outcome(lambda: len(strict_json.parse(data)))


@given(st.lists(st.dictionaries(MISLEADING | st.just('\\"'), VALUES), max_size=8), st.sampled_from([None, 1]))
def test_the_pieces_of_an_array_hold_its_items(items, indent):
    pieces = json_parts.pieces_of(b"\xef\xbb\xbf " + json.dumps(items, indent=indent).encode())
    assert [item for piece in pieces for item in strict_json.parse(piece)] == items


def test_an_array_is_cut_between_its_items_and_nowhere_inside_them():
    item = b'{"a":[{},{},{}],"b":"},{"}'
    assert list(json_parts.pieces_of(b"[%b]" % b",".join([item] * 3))) == [b"[%b]" % item] * 3
