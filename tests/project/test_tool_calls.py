import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evibag
from evibag.bundle.profiles import limits
from evibag.stages.project import ocsf_table
from tests.bundles import ANYONE, Contents, counts, export, refused, sha256
from tools.run_builder import RunBuilder

CITATION = Path(__file__).parents[2] / "docs/example-study/CITATION.cff"
LOG = "mcp-side/ocsf.jsonl"
EVENT = {
    "time": 1772442000001,
    "category_uid": 4,
    "class_uid": 4001,
    "class_name": "Network Activity",
    "activity_id": 1,
    "type_uid": 400101,
    "severity_id": 2,
    "status_id": 3,
    "status": "Other",
    "status_code": "007",
    "duration": 812,
    "process": {"cmd_line": "probe Résumé 🌊", "pid": 9},
    "aptl": {"activity_type": "scan", "tool": "probe", "tool_name": "run", "agent_name": "red", "session_id": "01"}
    | {"exit_code": -1},
    "attacks": [
        {"technique": {"uid": "T1046"}},
        {
            "technique": {"uid": "T1021"},
            "sub_technique": {"uid": "T1021.004"},
            "tactic": {"name": "Move", "uid": "TA8"},
        },
    ],
    "src_endpoint": {"ip": "192.0.2.1"},
    "dst_endpoint": {"ip": "192.0.2.7", "hostname": "web", "port": 80, "ports": [22, 445]},
    "line": 99,
    "unread_fields": ["not the log's to say"],
}
ROW = {name: value for name, value in EVENT.items() if type(value) in (int, str)} | EVENT["aptl"]
ROW |= {
    "line": 1,
    "command": "probe Résumé 🌊",
    "techniques": ["T1046", "T1021"],
    "sub_techniques": [None, "T1021.004"],
}
ROW |= {"tactics": [None, "Move"], "tactic_uids": [None, "TA8"], "src_ip": "192.0.2.1", "dst_ip": "192.0.2.7"}
ROW |= {"dst_hostname": "web", "dst_port": 80, "dst_ports": [22, 445], "unread_fields": []}
GOOD = json.dumps(EVENT).encode()

# Each line's cells that are not null or empty, or the reason why it has no row.
LINES = {
    b"{}": {},
    b' {"time":-0} \r': {"time": 0},
    b'\xef\xbb\xbf{"time":1}': {"time": 1},
    b'{"time":null,"aptl":null,"attacks":[]}': {},
    b'{"attacks":[null,{},{"technique":{"uid":"T1"}}]}': {"techniques": [None, None, "T1"]},
    b'{"time":9223372036854775807,"duration":-9223372036854775808}': {"time": 2**63 - 1, "duration": -(2**63)},
    **{
        b'{"status":"a","time":%b}' % value: {"status": "a", "unread_fields": ["/time"]}
        for value in (b"%d" % 2**63, b"9" * 5000, b"1.0", b"1e3", b"1e999", b"NaN", b"true", b'"1"', b"[1]", b"{}")
    },
    **{
        b'{"time":1,"status":%b}' % value: {"time": 1, "unread_fields": ["/status"]}
        for value in (
            b"0",
            b'"\\ud800"',
            b'"\\udc00"',
            b'"\xff"',
            b'"\xed\xa0\x80"',
            b'["*"]',
            b'null,"st\\u0061tus":"a"',
        )
    },
    **{
        b'{"time":1,"x":%b}' % value: {"time": 1}
        for value in (b"9" * 5000, b"NaN", b"1e999", b'"\\ud800"', b'"\xff"', b'1,"x":2', b'{"status":"inner"}')
    },
    b'{"status":"\\u0000\\ud83c\\udf0a\xe2\x80\xa8"}': {"status": "\0🌊\u2028"},
    b'{"aptl":{"tool":"a"},"aptl":{"tool":"b"}}': {"unread_fields": ["/aptl"]},
    b'{"process":"ls","attacks":{"*":1}}': {"unread_fields": ["/process", "/attacks"]},
    b'{"dst_endpoint":{"ports":[1,"2"]}}': {"dst_ports": [1, None], "unread_fields": ["/dst_endpoint/ports/1"]},
    b'{"x":%b}' % (b"[" * 63 + b"]" * 63): {},
    b'{"x":%b}' % (b"[" * 64 + b"]" * 64): "nested-too-deep",
    b"[" * 9999: "nested-too-deep",
    **dict.fromkeys((b"[{}]", b"null", b'"text"'), "not-an-object"),
    **dict.fromkeys((b"{}{}", b"{}\r{}", b"{", b"}", b'{"x":Inf}', b'{"x":01}', b'{"x":"\x01"}', b"\0"), "not-json"),
    **dict.fromkeys((b'{"x":"\\q"}', b'{"x":[1,]}', b'{"x":1.}', b"{}\x0c"), "not-json"),
    **dict.fromkeys((b"", b"\r", b" \t", b"\xef\xbb\xbf"), None),
}


def read(lines):
    columns, left_out = ocsf_table.read(lines, 0)
    found = dict(left_out)
    for line, *cells in zip(*(column.to_pylist() for column in columns), strict=True):
        named = zip([*ocsf_table.FIELDS, "unread_fields"], cells, strict=True)
        found[line] = {name: cell for name, cell in named if (any(cell) if type(cell) is list else cell is not None)}
    return [found.get(number) for number in range(len(lines))]


def tool_calls(path="out.tar"):
    with evibag.open(path, ANYONE) as bundle:
        return bundle.table("tool_calls").to_pylist()


def test_a_line_is_read_alike_by_arrow_and_beside_a_broken_line():
    for line, expected in LINES.items():
        assert (read([line]), read([line, b"{"])) == ([expected], [expected, "not-json"]), line[:80]


@given(st.lists(st.sampled_from(list(LINES)), min_size=1, max_size=4))
def test_no_line_changes_the_row_of_another(lines):
    assert read(lines) == [LINES[line] for line in lines]


@pytest.mark.parametrize("log", [GOOD + b"\n", GOOD + b"\r\n", GOOD, b"\xef\xbb\xbf" + GOOD + b"\r\n\r\n"])
def test_every_column_holds_the_logs_own_value(builder, log):
    builder.write(LOG, log)
    run = builder.seal()
    assert not any(code.startswith("projection.") for code in counts(export(run, projections="ocsf")))
    assert tool_calls() == [ROW | {"run_id": builder.run_id, "source_digest": run.pin}]


def test_lines_keep_their_numbers_across_blocks_and_row_groups(builder, monkeypatch):
    monkeypatch.setattr(ocsf_table, "_ROW_GROUP", 1000)
    long = json.dumps({"status": "x" * 1_000_000}).encode()
    too_long = b" " * 3 * limits.OCSF_ROW_BYTES + b"{}"
    builder.write(LOG, b"\n".join([*[GOOD] * 1000, too_long, long, b"{", GOOD, too_long]))
    export(builder.seal(), projections="ocsf")
    assert [(row["line"], len(row["status"])) for row in tool_calls()] == [
        *((line, 5) for line in range(1, 1001)),
        *((1002, 1_000_000), (1004, 5)),
    ]
    left_out = [
        (row["reason"], row["at"], row.get("places", 1)) for row in Contents().limitations("projection.left-out")
    ]
    assert left_out == [("row-too-long", "/1001", 2), ("not-json", "/1003", 1)]


@pytest.mark.parametrize("log", [b"", b"oops\n"])
def test_a_log_without_events_gives_an_empty_table(builder, log):
    builder.write(LOG, log)
    export(builder.seal(), projections="ocsf")
    assert tool_calls() == []


def test_a_second_file_that_is_named_as_the_log_is_disclosed(builder):
    builder.record(builder.blob(first := builder.ocsf(listed=False), uri=LOG))
    checksum = sha256(GOOD).removeprefix("sha256:")
    builder.write(f"evidence/blobs/{checksum}", GOOD)
    builder.record({"content_uri": LOG, "content_checksum": {"algorithm": "sha256", "value": checksum}})
    export(builder.seal(), projections="ocsf")
    (row,) = Contents().limitations("projection.left-out")
    assert (row["reason"], row["source"]) == ("second-log", max(sha256(first), sha256(GOOD)))


def test_asking_for_a_table_that_was_not_made_names_its_projection(run):
    export(run, projections="parquet")
    with refused("bundle.no-such-member", "-p ocsf"):
        tool_calls()


@pytest.fixture
def runs():
    """The second has no log."""
    pins = []
    for label, command in (("a", "first-command"), ("b", None), ("c", "third-command")):
        builder = RunBuilder(Path("runs", label))
        builder.record(label.encode())
        if command:
            builder.write(LOG, json.dumps({"process": {"cmd_line": command}}).encode())
        pins.append(builder.seal().pin)
    return evibag.Trust.of(pin=pins)


def test_a_study_has_the_table_unasked_and_deposits_and_describes_it(runs):
    done = evibag.study("runs", "s.tar", runs, add=CITATION, jobs=1)
    assert done.envelope.projections == ("catalogue@2", "ocsf@2", "parquet@2")
    assert counts(done)["projection.no-ocsf"] == 1
    assert evibag.study("runs", "asked.tar", runs, add=CITATION, projections="ocsf", jobs=1).root == done.root
    assert [(row["label"], row["command"]) for row in tool_calls("s.tar")] == [
        ("a", "first-command"),
        ("c", "third-command"),
    ]
    evibag.deposit("s.tar", "public", ANYONE, publish=["internal", "undeclared"])
    assert pq.read_table("public/tool_calls.parquet").to_pylist() == tool_calls("s.tar")
    for name in ("README.md", "croissant.json", "ro-crate-metadata.json"):
        assert "tool_calls.parquet" in Path("public", name).read_text()
    assert evibag.reproduce("public", ANYONE).root == done.root
    Path("public/tool_calls.parquet").unlink()
    with refused("bundle.damaged", "tool_calls.parquet is missing"):
        evibag.verify("public", ANYONE)


@pytest.mark.parametrize(("asked", "recorded"), [((), ("parquet@2",)), ("ocsf", ("ocsf@2", "parquet@2"))])
def test_an_edition_without_the_logs_has_nothing_of_them_by_either_route(runs, asked, recorded):
    whole = evibag.Trust.of(pin=evibag.study("runs", "whole.tar", runs, jobs=1).root)
    options = {"omit_path": LOG, "projections": asked, "jobs": 1}
    direct = evibag.study("runs", "direct.tar", runs, **options)
    assert direct.envelope.projections == recorded
    assert ("projection.no-ocsf" in counts(direct)) == bool(asked)
    assert b"first-command" not in Path("direct.tar").read_bytes()
    assert not any("tool_calls" in path for path in Contents("direct.tar").files)
    assert evibag.study("whole.tar", "edition.tar", whole, **options).root == direct.root
    assert evibag.reproduce("direct.tar", ANYONE, run="whole.tar").root == direct.root


def test_a_study_that_ships_logs_without_the_table_is_rebuilt_without_it(runs, monkeypatch):
    with monkeypatch.context() as as_in_release_2:
        as_in_release_2.setattr("evibag.pipeline.study_graph.select", lambda _: ())
        done = evibag.study("runs", "s.tar", runs, jobs=1)
    assert done.envelope.projections == ("parquet@2",)
    assert evibag.reproduce("s.tar", ANYONE).root == done.root


def test_no_added_file_may_have_the_tables_name(runs):
    Path("Tool_Calls.parquet").write_bytes(b"mine")
    with refused("study.add-refused", "Rename it"):
        evibag.study("runs", "s.tar", runs, add="Tool_Calls.parquet", jobs=1)
