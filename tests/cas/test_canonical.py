"""The fast paths for rows give the bytes of `rfc8785`."""

import msgspec
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from evibag.cas.base.canonical import canonical_document, canonical_json

SAFE = 2**53 - 1
TEXT = st.text() | st.text('"\\/\x00\x08\x0c\x1f\x7f\u2028\U0001f600')
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-SAFE, SAFE) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(st.characters(codec="ascii")), inner),
)


@given(VALUES)
def test_a_row_is_written_as_rfc8785_writes_it(value):
    assert canonical_json(value) == msgspec.json.encode(value, order="sorted") == rfc8785.dumps(value)


def test_a_document_is_canonical_where_a_row_need_not_be():
    assert canonical_document({"\uffff": 1.0, "\U0001f600": 1e21}) == '{"\U0001f600":1e+21,"\uffff":1}'.encode()
