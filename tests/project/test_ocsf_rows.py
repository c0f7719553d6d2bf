import json

from hypothesis import given
from hypothesis import strategies as st

from evibag.bundle.profiles import limits
from evibag.cas.base import strict_json
from evibag.cas.base.forking import one_core
from evibag.stages.project.log_values import NoValue, values_of
from evibag.stages.project.ocsf_rows import CLASSIFIED_BY, blocks, index
from tests.bundles import Contents, export

GOOD = json.dumps(dict.fromkeys(CLASSIFIED_BY, 1)).encode()
AWKWARD = [
    *(b'{"a":1,"a":2}', b'{"a":1,"\\u0061":2}', b'{"a":1,"a":"\\u003a"}', b'{"a":1,"a":"\\u003A"}', b'{"a:":":"}'),
    *(b'[{"b":{"a":1,"a":1}}]', b'"\\ud800"', b'{"\\udc00":1}', b'"\\ud83d\\ude00"', b'"\\ud800\\u0041"', b'"\xff"'),
    *(
        b'"\xed\xa0\x80"',
        b'"\x01"',
        b'"\\u0000"',
        b"1e999",
        b"-1e999",
        b"NaN",
        b"Infinity",
        b"-0",
        b"01",
        b"1.",
        b"1 2",
    ),
    *(b"9" * 30, b"9" * 600, b"9" * 601, b"1e-999", b"[" * 64 + b"]" * 64, b"[" * 65 + b"]" * 65, b"[" * 9999),
    *(b"\xef\xbb\xbf{}", b"{}{}", b"{", b"}", b"[1,]", b"\x0c{}", b"{}\r", b"null", b"0", b"", b"\r", b" \t"),
]


def strictly(line):
    try:
        return strict_json.parse(line) if line.strip() else NoValue.BLANK
    except strict_json.JsonError:
        return NoValue.NOT_JSON


def test_the_quick_reading_of_a_line_is_the_strict_one():
    for line in AWKWARD:
        assert repr(list(values_of([GOOD, line]))) == repr([strictly(GOOD), strictly(line)]), line


@given(st.lists(st.sampled_from([GOOD, b"{}", b"", b"x" * 300, b" " * 290 + GOOD]), max_size=8), st.integers(1, 700))
def test_the_index_does_not_depend_on_how_the_log_is_cut(lines, size):
    log, expected, offset = b"\n".join(lines), [], 0
    for number, line in enumerate(lines, 1):
        if line == GOOD:
            expected.append((number, offset))
        offset += len(line) + 1
    usual, limits.OCSF_ROW_BYTES = limits.OCSF_ROW_BYTES, 200
    try:
        cut = blocks(log[at : at + size] for at in range(0, len(log), size))
        parts = [index(b"{", lambda count, at: log[at : at + count], block) for block in cut]
    finally:
        limits.OCSF_ROW_BYTES = usual
    rows = [json.loads(row) for part in parts for row in part.text.splitlines()]
    assert [(row["line"], row["offset"]) for row in rows] == expected
    assert sum(part.faults["row-too-long"] for part in parts) == sum(len(line) > 200 for line in lines)
    assert sum(part.faults["not-classified"] for part in parts) == lines.count(b"{}")


def test_the_bytes_do_not_depend_on_the_number_of_cores(builder, command):
    builder.ocsf(12_000)
    builder.write("records.json", [builder.record_document({"payload_summary": "x" * 99_999}) for _ in range(30)])
    run = builder.seal()
    forked = command(
        "export", "run", "-o", "a.tar", "--pin", run.pin, "-p", "ocsf,parquet", "--store", "other", "--json"
    )
    with one_core():
        assert export(run, projections="ocsf,parquet").root == forked.json["root"]
    assert len(Contents().lines("data/projections/ocsf/tool_calls.jsonl")) == 12_000
