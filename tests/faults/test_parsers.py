"""Seeded mutations: nothing but a diagnostic ever comes out of a parser, and any sealed document exports."""

import json
import random
from contextlib import suppress

import pytest

import evibag
from tests.bundles import ANYONE, Contents, export
from tests.corpus import fixtures
from tests.faults.parsers import targets
from tools.run_builder import compact

ODD_VALUES = [
    None,
    True,
    -1,
    2**70,
    0.5,
    "",
    "\0",
    "planted_hunter2",
    "sha256:",
    [],
    {},
    [[]],
    [None],
    {"planted_hunter2": {}},
]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def with_odd_value(choose, text):
    value = json.loads(text)
    holder, key = choose.choice(list(places(value)))
    if choose.random() < 0.2:
        del holder[key]
    else:
        holder[key] = choose.choice(ODD_VALUES)
    return compact(value)


def mutated(choose, seed):
    start = seed.find(b"{")
    end = seed.find(b"\n", start) % (len(seed) + 1)
    if choose.random() < 0.6:
        with suppress(ValueError):
            return seed[:start] + with_odd_value(choose, seed[start:end]) + seed[end:]
    at = choose.randrange(len(seed))
    return seed[:at] + choose.randbytes(choose.randrange(3)) + seed[at + choose.choice((0, 1, 2, 50, len(seed))) :]


@pytest.fixture(scope="module")
def parsers(tmp_path_factory):
    return targets(tmp_path_factory.mktemp("parsers"))


@pytest.mark.parametrize("name", ["archive", "envelope", "seal", "attestation", "ald"])
def test_a_parser_accepts_or_gives_a_diagnostic(parsers, name):
    (target, seeds), choose, refusals = parsers[name], random.Random(name), 0
    for seed in seeds[: 1 if name == "seal" else None]:
        target(seed)
    for _ in range(200 if name == "ald" else 1000):
        try:
            target(mutated(choose, choose.choice(seeds)))
        except evibag.EvibagError as error:
            refusals += 1
            assert "hunter" not in str(error) or error.code == "seal.malformed"
    assert refusals > 50


def test_any_sealed_document_exports_verifies_and_reproduces(builder):
    builder.inputs()
    builder.record(b"captured")
    choose = random.Random(9)
    originals = [
        fixture.data for fixture in fixtures("experiment-core") + fixtures("associated-artifacts") if fixture.valid
    ]
    originals += [path.read_bytes() for path in sorted(builder.path.rglob("*.json"))]
    originals.append(
        compact(
            {
                "schema_version": "aptl-capture-plan/v1",
                "bindings": [{"demand": {"demand_id": "gate-log"}, "visibility_class": "x"}],
            }
        )
    )
    for number in range(500):
        text = choose.choice(originals)
        for _ in range(choose.randrange(1, 4)):
            text = with_odd_value(choose, text) if len(text) > 200 else text
        # A size that contradicts the bytes is rightly refused, and is tested elsewhere.
        builder.write(
            f"{number}.json",
            text.replace(b'"size_bytes":-1', b'"size_bytes":null').replace(
                b'"size_bytes":%d' % 2**70, b'"size_bytes":null'
            ),
        )
    done = export(builder.seal(), projections=["jsonl", "parquet"], withheld="include")
    assert evibag.verify("out.tar", ANYONE, deep=True).deep > 350
    assert evibag.reproduce("out.tar", ANYONE).root == done.root
    assert b"hunter" not in Contents().metadata()
