"""Whatever names a set of runs goes by, the count is right."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from evibag.bundle.metadata.history import check_follows, check_rows, former, run_count
from evibag.bundle.metadata.rows import RunRow
from evibag.sources.matching import ATTESTATIONS, FOUND, MEMBERS, Sighting, match, pinned
from tests.bundles import sha256

STATES = ("included", "included", "refused", "unsealed", "listed", "attested", "gone")


class Planned:
    """A run that truly exists, and what has become of it."""

    def __init__(self, number, chance, shared_id):
        self.label, self.seal = f"site/{chance.random():.6f}", sha256(b"marker %d" % number)
        self.run_id = "same" if shared_id else f"run-{chance.random():.6f}"
        self.member = f"same#{number}" if shared_id else self.run_id
        self.state, self.claims_id = chance.choice(STATES), chance.random() < 0.5
        self.is_pinned, self.is_member = chance.random() < 0.5, chance.random() < 0.5

    def at_its_place(self):
        claimed = self.run_id if self.claims_id else None
        root = sha256(self.seal.encode())
        return {
            "included": Sighting(RunRow(self.label, "included", self.run_id, seal=self.seal, root=root), FOUND),
            "refused": Sighting(RunRow(self.label, "refused", claimed, seal=self.seal, reason="source.changed"), FOUND),
            "unsealed": Sighting(RunRow(self.label, "unsealed", claimed, reason="seal.absent"), FOUND),
            "listed": Sighting(RunRow(self.label, "absent", reason="source.absent"), FOUND),
            "attested": Sighting(RunRow(self.label, "absent", seal=self.seal, reason="source.absent"), ATTESTATIONS),
        }.get(self.state)


def plan(seed):
    chance = random.Random(seed)
    return chance, [Planned(number, chance, shared_id=seed % 4 == 0) for number in range(chance.randint(1, 9))]


def rows_of(runs, carried=(), chance=None):
    """Match as a study does: first its sources, and then the members of the RAES study that are not included."""
    seen = [*filter(None, (run.at_its_place() for run in runs)), *(pinned(run.seal) for run in runs if run.is_pinned)]
    if chance:
        chance.shuffle(seen)
    collected = [Sighting(each.row, "collected") for each in match([*seen, *carried])]
    members = [
        Sighting(RunRow(run.member, "absent", run.run_id, reason="study"), MEMBERS)
        for run in runs
        if run.is_member and run.state != "included"
    ]
    return [each.row for each in match([*collected, *members])]


def as_previous(rows):
    return [
        Sighting(replace(row, state="absent" if row.root else row.state, root=None, was=(former(row),)), "previous")
        for row in rows
    ]


SEEDS = range(400)


def test_the_count_is_the_smallest_that_explains_every_name():
    for seed in SEEDS:
        chance, runs = plan(seed)
        rows, placed = rows_of(runs, chance=chance), [run.at_its_place() for run in runs if run.at_its_place()]
        seals = {each.row.seal for each in placed} - {None} | {run.seal for run in runs if run.is_pinned}
        claimed = Counter(each.row.run_id for each in placed if each.row.run_id and not each.row.root)
        named = Counter(run.run_id for run in runs if run.is_member and run.state != "included")
        with_ids = sum(run.state == "included" for run in runs) + (claimed | named).total()
        # No run has two labels, two seals or two IDs, so it takes at least this many, and no more are needed.
        assert len(rows) == max(len(placed), len(seals), with_ids) <= len(runs), seed
        assert {row.seal for row in rows} - {None} == seals, seed
        assert {each.row.label for each in placed} <= {row.label for row in rows}, seed


@pytest.mark.parametrize("everyone", ["is_pinned", "is_member"])
def test_one_complete_list_gives_the_true_count(everyone):
    for seed in SEEDS:
        _, runs = plan(seed)
        for run in runs:
            setattr(run, everyone, True)
        assert run_count(rows_of(runs)) == (len(runs), sum(run.state == "included" for run in runs)), seed


def test_matching_the_rows_again_changes_nothing():
    for seed in SEEDS:
        rows = rows_of(plan(seed)[1])
        assert [each.row for each in match(Sighting(row, "study") for row in rows)] == rows, seed


def test_as_the_runs_arrive_the_count_stays_true_and_every_old_row_is_accounted_for():
    for seed in SEEDS:
        chance, runs = plan(seed)
        for run in runs:
            run.is_pinned = True
        rows = rows_of(runs)
        for share in (0.5, 1):
            for run in runs:
                run.is_pinned = False
                run.state = "included" if chance.random() < share else run.state
            old, rows = rows, rows_of(runs, as_previous(rows))
            assert run_count(rows) == (len(runs), sum(run.state == "included" for run in runs)), seed
            check_rows(rows, [sha256(b"old")])
            check_follows(rows, old)


def test_a_folder_goes_with_the_member_whose_id_ends_as_its_label_does():
    folders = [Sighting(RunRow(label, "absent", reason="source.absent"), FOUND) for label in ("low/2", "low/3")]
    members = [Sighting(RunRow(name, "absent", name, reason="study"), MEMBERS) for name in ("high-3", "low-2", "low-3")]
    assert [(row.label, row.run_id, row.names) for row, _ in match([*folders, *members])] == [
        ("high-3", "high-3", ()),
        ("low/2", "low-2", ("low-2",)),
        ("low/3", "low-3", ("low-3",)),
    ]
