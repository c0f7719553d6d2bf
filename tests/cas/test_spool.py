"""A spool gives back what was appended, from memory, from its file, or from both."""

import os
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from evibag.cas.base import spool
from evibag.cas.base.parallel import in_threads
from evibag.cas.base.spool import Spool


def test_any_range_is_read_back(monkeypatch):
    monkeypatch.setattr(spool, "_IN_MEMORY", 20)

    @given(st.lists(st.tuples(st.binary(max_size=15), st.booleans())), st.integers(0, 60), st.integers(0, 60))
    def check(parts, offset, size):
        with Spool() as held:
            for data, chunked in parts:
                held.append_chunks([data, b"extra"], len(data)) if chunked else held.append(data)
            whole = b"".join(data for data, _ in parts)
            assert held.read(offset, size) == whole[offset : offset + size]
            assert b"".join(held.chunks(step=7)) == whole

    check()


def test_threads_append_side_by_side_to_a_file_with_no_name():
    os.mkdir("work")
    parts = [bytes([number]) * 1000 for number in range(200)]
    with Spool(Path("work")) as held:
        add = [held.append, lambda data: held.append_chunks([data[:1], data[1:]], len(data))]
        offsets = list(in_threads(lambda data: add[data[0] % 2](data), parts, 4))
        assert [held.read(offset, 1000) for offset in offsets] == parts
        assert os.listdir("work") == []
