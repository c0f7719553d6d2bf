import random

import pytest

import evibag
from tests.faults.source_parsers import targets
from tests.faults.test_parsers import mutated


def overwritten(choose, seed):
    """Keeps the length, so that the headers after the change stay in their places."""
    at, data = (
        choose.randrange(1, len(seed)),
        choose.choice([b"/", b".", b"\0", b"\xff", b"\x80", *b"L x g 5 7 -".split()]),
    )
    at = 1 + at // 512 * 512 + choose.choice((0, 1, 124, 130, 156)) if choose.random() < 0.5 else at
    return seed[:at] + data + seed[at + 1 :]


@pytest.mark.parametrize("name", ["marker", "checksums", "run"])
def test_a_parser_accepts_or_gives_a_diagnostic(tmp_path, name):
    (target, seeds), choose, refusals = targets(tmp_path)[name], random.Random(name), 0
    for seed in seeds:
        target(seed)
    for _ in range(1000):
        try:
            target(choose.choice((mutated, overwritten))(choose, choose.choice(seeds)))
        except evibag.EvibagError:
            refusals += 1
    assert 50 < refusals < 1000
