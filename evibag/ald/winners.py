"""A winner is the best qualifying descriptor row, and its file holds that row's weights.

fitness       the highest selection fitness of the last generation
fastest_lap   the shortest completed lap of any generation
clean_laps    the same, among cars with enough laps and no contact

Of rows that tie, any may be the winner. A frozen evaluation has no winners.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from evibag.ald.codes import AldCode
from evibag.ald.descriptors import Row
from evibag.ald.game_files import weights_sha256
from evibag.ald.limits import Limits
from evibag.ald.manifest import Listed, Manifest, Winner
from evibag.ald.payloads import sha256_of
from evibag.ald.typed_json import agree

_NONE_QUALIFIES = {"fastest_lap": "no_completed_lap", "clean_laps": "no_eligible_clean_laps"}
_FROZEN = "frozen_evaluation_does_not_select_winners"
_OF_ROW = ("candidate_id", "generation", "car", "selection_fitness")
_OF_OBJECTIVES = ("best_lap_seconds", "forward_laps", "physical_contacts", "collision_updates", "total_actual_distance")


def file_of(role: str) -> str:
    return f"winners/{role}.evolution"


def _merits(row: Row, manifest: Manifest) -> Iterator[tuple[str, float]]:
    """Each role that the row qualifies for, and how well: higher is better."""
    if manifest.mode != "train":
        return
    reached = row.objectives
    if row.generation == manifest.observations.generations and row.selection_fitness is not None:
        yield "fitness", row.selection_fitness
    if reached.best_lap_seconds and reached.forward_laps:
        yield "fastest_lap", -reached.best_lap_seconds
        if reached.forward_laps >= manifest.conditions.clean_min_laps and not reached.physical_contacts:
            yield "clean_laps", -reached.best_lap_seconds


def _best_rows(rows: Iterable[Row], manifest: Manifest) -> dict[str, Row]:
    named = {role: winner.candidate_id for role, winner in manifest.winners.by_role().items()}
    best: dict[str, Row] = {}
    standing: dict[str, tuple[float, bool]] = {}
    for row in rows:
        for role, merit in _merits(row, manifest):
            claim = (merit, row.candidate_id == named[role])
            if role not in best or claim > standing[role]:
                best[role], standing[role] = row, claim
    return best


def _check_unavailable(role: str, winner: Winner, manifest: Manifest) -> None:
    reason = _NONE_QUALIFIES.get(role) if manifest.mode == "train" else _FROZEN
    agree(winner.status, "unavailable", f"winners.{role}.status", "the descriptors, in which no car qualifies")
    agree(winner.reason, reason, f"winners.{role}.reason", "the mode and the descriptors")
    if any(getattr(winner, name) is not None for name in (*_OF_ROW, *_OF_OBJECTIVES, "artifact")):
        raise AldCode.MALFORMED(f"winners.{role} is unavailable, so all but its status and reason must be null.")


def _check_available(role: str, winner: Winner, row: Row, members: Mapping[str, bytes], limits: Limits) -> None:
    name, best = file_of(role), "the best qualifying descriptor row"
    agree((winner.status, winner.reason), ("available", None), f"winners.{role}.status or its reason", best)
    for source, keys in ((row, _OF_ROW), (row.objectives, _OF_OBJECTIVES)):
        for key in keys:
            agree(getattr(winner, key), getattr(source, key), f"winners.{role}.{key}", best)
    data = members[name]
    agree(winner.artifact, Listed(name, len(data), sha256_of(data)), f"winners.{role}.artifact", name)
    agree(weights_sha256(data, limits, name), row.weights_sha256, name, f"the weights_sha256 of {best}")


def check_winners(manifest: Manifest, rows: Iterable[Row], members: Mapping[str, bytes], limits: Limits) -> None:
    best = _best_rows(rows, manifest)
    for role, winner in manifest.winners.by_role().items():
        if role in best:
            _check_available(role, winner, best[role], members, limits)
        else:
            _check_unavailable(role, winner, manifest)
