"""The typed decoder for ordinary records gives the cells of the exact path, or declines."""

import copy
import json

import pytest

from evibag.stages.project import cells

REFERENCE = {"ref_id": "é\n", "ref_kind": "run"}
RECORD = {
    "schema_version": "experiment-evidence-record/v1",
    "captured_at": "2026-05-26T00:11:59.143070Z",
    "run_ref": REFERENCE,
    "provenance_refs": [],
    "source_refs": [dict(REFERENCE), {}],
    "raw_content": {
        "content_checksum": {"algorithm": "sha256", "value": "00"},
        "artifact_ref": {"created_at": "1970-01-01t00:00:00z", "size_bytes": 0, "satisfies_refs": [dict(REFERENCE)]},
    },
}
VALUES = (None, "", "text", 0, -1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 1.0, True, [], [None], [{}], {}, {"a": 1})
ADDED = ("unknown", "captured_at_utc", "created_at_utc", "size_bytes_json", "typed_description", "nulls", "position")


def places(value, path=()):
    if type(value) is dict:
        yield from ((*path, name) for name in ADDED)
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield (*path, key)
        yield from places(value[key], (*path, key))


def both(record):
    text, aside = json.dumps(record).encode(), cells.SetAside()
    exact = cells.encoder("ExperimentEvidenceRecord")(cells.decode(text, None), "", aside)
    return cells.plain_record_cells(text), exact, aside


def without_nulls(value):
    if type(value) is dict:
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if type(value) is list else value


def test_an_ordinary_record_takes_the_typed_decoder():
    plain, exact, _ = both(RECORD)
    assert plain == exact
    assert plain["raw_content"]["artifact_ref"]["size_bytes_json"] == "0"


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_any_value_in_any_place_gives_the_exact_cells_or_is_declined(value):
    for *path, last in places(RECORD):
        record = holder = copy.deepcopy(RECORD)
        for step in path:
            holder = holder[step]
        holder[last] = value
        plain, exact, aside = both(record)
        if plain is not None:
            assert (plain, aside) == (without_nulls(exact), cells.SetAside()), (path, last)
            assert "typed_description" not in exact
