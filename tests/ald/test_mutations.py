"""Whatever is changed, at whichever layer, the reader gives a verdict, and quotes nothing from the bundle."""

import copy
import random

import pytest

from tests.ald.changes import GONE, put, verdict
from tools.ald_builder import AldRun

ODD = [GONE, None, True, -1, 0, 1.5, 2**64, 10**400, "", "/secret - at `$.x`", "\udc00", [], [[]], {}, {"/secret": 1}]
ROUNDS = 60


def places(value, path=()):
    inside = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    for step, inner in inside:
        yield ".".join(map(str, (*path, step)))
        yield from places(inner, (*path, step))


def mutate(draw, value):
    if isinstance(value, bytes):
        at = draw.randrange(len(value))
        return value[:at] + draw.choice([b"", b'"', b"\\", b"\xff", b"\n", b"[", b"9e999"]) + value[at + 1 :]
    odd = draw.choice(ODD)
    return put(draw.choice(list(places(value))), odd if odd is GONE else copy.deepcopy(odd))(value)


@pytest.mark.parametrize("part", ["bundle", "envelope", "manifest", "evaluation", "lines", "expanded", "network"])
def test_any_change_gets_a_verdict(part):
    draw, mode = random.Random(part), "evaluate" if part == "evaluation" else "train"
    edits = {part: lambda value: mutate(draw, value)}
    verdicts = []
    for _ in range(ROUNDS):
        data = AldRun(mode, edits=edits).bundle()
        verdicts.append(verdict(data))
    assert sum(said != "ok" for said in verdicts) > ROUNDS // 2
    assert not any("secret" in said for said in verdicts)
