"""Each cap, at its value and one past it."""

import gzip
import tracemalloc
from dataclasses import replace

import pytest

from evibag.ald.decoding import READ, WRITE
from tests.ald.changes import put, verdict
from tools.ald_builder import AldRun, compact, network, zipped

KIB, MIB = 1 << 10, 1 << 20


def v1(**edits):
    return AldRun(analysed=False, edits=edits).bundle()


def v2(mode="train", **edits):
    return AldRun(mode, edits=edits).bundle()


def grown(size, settings):
    """An edit that makes a document `size` bytes long without spacing."""

    def edit(document):
        put(f"{settings}.freeze", {"layers": (layers := [1]), "inputs": [], "outputs": []})(document)
        pairs, odd = divmod(size - len(compact(document)), 2)
        layers[:] = [10**odd] + [1] * pairs

    return edit


def member(name, size):
    return lambda members: members | {name: members.get(name, b"{}").ljust(size)}


def first_row(size):
    return lambda lines: lines.replace(b"\n", b" " * (size - lines.index(b"\n")) + b"\n", 1)


def plain_network(size):
    return lambda data: gzip.decompress(data).ljust(size)


CAPS = {
    "bundle": (READ, 48 * MIB, lambda size: v2().ljust(size)),
    "v1 bundle, written": (WRITE, 8 * MIB, lambda size: v1().ljust(size)),
    "network": (READ, 4 * MIB, lambda size: v1(network=plain_network(size))),
    "network, expanded": (READ, 4 * MIB, lambda size: v1(network=lambda _: zipped(network(0).ljust(size)))),
    "track": (READ, MIB, lambda size: v1(track=lambda data: data.ljust(size))),
    "track, expanded": (READ, 4 * MIB, lambda size: v1(track=lambda data: zipped(data.ljust(size)))),
    "recipe": (READ, 32 * KIB, lambda size: v1(recipe=grown(size, "settings"))),
    "receipt": (READ, 512 * KIB, lambda size: v1(receipt=grown(size, "report.settings"))),
    "history, read": (READ, 2_000, lambda rows: AldRun(analysed=False, generations=rows).bundle()),
    "history, written": (WRITE, 1_000, lambda rows: AldRun(analysed=False, generations=rows).bundle()),
    "analysis.json": (READ, 512 * KIB, lambda size: v2(members=member("analysis.json", size))),
    "evaluation.json": (READ, 512 * KIB, lambda size: v2("evaluate", members=member("evaluation.json", size))),
    "stars.json": (READ, 512 * KIB, lambda size: v2(members=member("stars.json", size))),
    "winner, written": (WRITE, MIB, lambda size: v2(network=plain_network(size))),
    "descriptor row": (READ, 64 * KIB, lambda size: v2(lines=first_row(size))),
}


@pytest.mark.parametrize("name", CAPS)
def test_a_cap_admits_its_value_and_no_more(name):
    limits, cap, build = CAPS[name]
    assert verdict(build(cap), limits) == "ok"
    said = verdict(past := build(cap + 1), limits)
    assert said.startswith("limit.exceeded") and f"{cap:,}" in said
    assert limits is READ or verdict(past) == "ok"


@pytest.mark.parametrize(
    ("name", "cap", "amount"),
    [
        ("archive", 32 * MIB, lambda run: len(run.archive)),
        ("archive_expanded", 256 * MIB, lambda run: len(run.expanded)),
        ("archive_members", 192 * MIB, lambda run: sum(map(len, run.members.values()))),
        ("winner", 4 * MIB, lambda run: len(run.members["winners/fitness.evolution"])),
        ("descriptor_rows", 128_000, lambda run: 6),
    ],
)
def test_a_cap_that_is_slow_to_reach_holds_when_it_is_lowered(name, cap, amount):
    run = AldRun()
    assert getattr(READ, name) == cap
    assert verdict(run.bundle(), replace(READ, **{name: amount(run)})) == "ok"
    said = verdict(run.bundle(), replace(READ, **{name: amount(run) - 1}))
    assert said.startswith("limit.exceeded") and f"{amount(run) - 1:,}" in said


def test_too_many_rows_are_refused_before_any_is_parsed():
    assert "128,001 rows; the limit is 128,000" in verdict(v2(lines=lambda _: b"?\n" * 128_001))


@pytest.mark.parametrize(
    "build",
    [lambda: v2(expanded=lambda _: bytes(33 * MIB)), lambda: b"[" + b"{}," * MIB + b"{}]"],
    ids=["gzip", "tiny values"],
)
def test_a_small_file_that_would_grow_large_is_refused_before_it_does(build):
    data = build()
    tracemalloc.start()
    try:
        said = verdict(data, replace(READ, archive_expanded=32 * MIB))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert said.startswith("limit.exceeded") and peak < 16 * MIB
