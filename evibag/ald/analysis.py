"""Reading the analysis archive, and checking that its manifest, descriptor rows and winners agree.

The archive is gzipped JSON that lists files with fixed names. A winner is the best descriptor row that qualifies:

    fitness       the highest selection fitness of the last generation
    fastest_lap   the shortest completed lap of any generation
    clean_laps    the shortest lap among cars with enough laps and no contact

Any of the rows that tie may be the winner. A frozen evaluation, which trains nothing, has no winners.
"""

from __future__ import annotations

import io
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from evibag.ald.codes import AldCode
from evibag.ald.decoding import (
    Exact,
    Limits,
    Payload,
    Sha256,
    agree,
    expand,
    misshapen,
    read,
    require,
    sha256_of,
    weights_sha256,
)
from evibag.ald.documents import DESCRIPTORS, MANIFEST, Conditions, Listed, ListedRows, Manifest, Row, Winner

_ARCHIVE = "analysis_archive"
_MOST_KEYS = 1_000  # Bounds memory before parsing. A full archive of seven files has 31 keys.

_EVALUATION, _STARS = "evaluation.json", "stars.json"

_NONE_QUALIFIES = {"fastest_lap": "no_completed_lap", "clean_laps": "no_eligible_clean_laps"}
_FROZEN = "frozen_evaluation_does_not_select_winners"
_OF_ROW = ("candidate_id", "generation", "car", "selection_fitness")
_OF_OBJECTIVES = ("best_lap_seconds", "forward_laps", "physical_contacts", "collision_updates", "total_actual_distance")


class _File(Payload, frozen=True):
    name: Literal[
        "analysis.json",
        "descriptors.jsonl",
        "evaluation.json",
        "stars.json",
        "winners/fitness.evolution",
        "winners/fastest_lap.evolution",
        "winners/clean_laps.evolution",
    ]


class _Archive(Exact, frozen=True):
    schema: Literal["ald.run-analysis-archive"]
    version: Literal[1]
    files: list[_File]


def _read_members(data: bytes, limits: Limits) -> dict[str, bytes]:
    """Return the archive's files by name, each checked against its limit, length and SHA-256."""
    # The JSON can be 256 MiB, so base64 is decoded straight to bytes, with no copy as text.
    text = expand(data, limits.archive_expanded, _ARCHIVE)
    # msgspec accepts duplicate keys. No valid string here holds a colon, so counting colons finds them.
    if (keys := text.count(b":")) > _MOST_KEYS:
        raise AldCode.MALFORMED(f"{_ARCHIVE} has far more fields than its files can have.")
    try:
        start = len(BOM_UTF8) if text.startswith(BOM_UTF8) else 0
        files = msgspec.json.decode(memoryview(text)[start:], type=_Archive).files
    except msgspec.ValidationError as error:
        raise misshapen(error, _ARCHIVE) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise AldCode.MALFORMED(f"Cannot read {_ARCHIVE}: it does not expand to JSON in UTF-8.") from None
    if keys != len(_Archive.__struct_fields__) + len(_File.__struct_fields__) * len(files):
        raise AldCode.MALFORMED(f"Cannot read {_ARCHIVE}: it holds a duplicate key.")
    require(sum(len(file.data) for file in files), limits.archive_members, f"The content of {_ARCHIVE}")
    caps = {"json": limits.analysis_json, "evolution": limits.winner, "jsonl": limits.archive_members}
    members = {file.name: file.checked(caps[file.name.rpartition(".")[2]], file.name) for file in files}
    if len(members) != len(files):
        raise AldCode.MEMBERS(f"{_ARCHIVE} lists a file twice.", "Export the analysis from the app again.")
    return dict(sorted(members.items()))


class Evaluation(Exact, frozen=True):
    """evaluation.json: the measurements of one network that was run without training."""

    schema: Literal["ald.frozen-evaluation"]
    version: Literal[1]
    conditions: Conditions
    input_sha256: Sha256
    weights_unchanged: bool
    measurements: Row


@dataclass(frozen=True)
class Analysis:
    """A checked archive. `members` has its files by name, and `evaluation` is None for a training run."""

    manifest: Manifest
    evaluation: Evaluation | None
    members: Mapping[str, bytes] = field(repr=False)

    @property
    def winners(self) -> dict[str, bytes]:
        """The network file of each role that has a winner."""
        names = {role: _winner_file(role) for role in self.manifest.winners.by_role()}
        return {role: self.members[name] for role, name in names.items() if name in self.members}


def _check_names(manifest: Manifest, members: Mapping[str, bytes]) -> None:
    """Check that the archive has exactly the files that its mode and winners call for."""
    required = {MANIFEST, DESCRIPTORS}
    if manifest.mode == "train":
        available = [role for role, winner in manifest.winners.by_role().items() if winner.status == "available"]
        required.update(map(_winner_file, ["fitness", *available]))
        if "fitness" not in available:
            raise AldCode.MEMBERS("The analysis is of training, and has no fitness winner.")
    else:
        required.add(_EVALUATION)
    if missing := required - members.keys():
        raise AldCode.MEMBERS(f"analysis_archive lacks {min(missing)}.")
    if surplus := members.keys() - required - {_STARS}:
        raise AldCode.MEMBERS(f"analysis_archive holds {min(surplus)}, which its mode and winners do not call for.")


def _read_evaluation(members: Mapping[str, bytes], manifest: Manifest) -> Evaluation:
    evaluation = read(members[_EVALUATION], Evaluation, _EVALUATION)
    if not evaluation.weights_unchanged:
        raise AldCode.MALFORMED(f"In {_EVALUATION}, weights_unchanged is not true.")
    row = read(members[DESCRIPTORS], Row, DESCRIPTORS)
    agree(evaluation.conditions, manifest.conditions, "The evaluation's conditions object", f"that of {MANIFEST}")
    agree(evaluation.input_sha256, manifest.conditions.network_sha256, "input_sha256", "conditions.network_sha256")
    agree(evaluation.measurements, row, "The evaluation's measurements object", "the descriptor row")
    return evaluation


def read_analysis(data: bytes, limits: Limits) -> Analysis:
    """Check an analysis archive against every rule, and return its content."""
    members = _read_members(data, limits)
    if MANIFEST not in members:
        raise AldCode.MEMBERS(f"analysis_archive lacks {MANIFEST}.")
    manifest = read(members[MANIFEST], Manifest, MANIFEST)
    manifest.check()
    _check_names(manifest, members)
    if _STARS in members:
        if not limits.stars:
            raise AldCode.NOT_PORTABLE(
                f"analysis_archive holds {_STARS}, which the format's description does not have."
            )
        read(members[_STARS], dict, _STARS)  # Its fields are not documented.
    lines = members[DESCRIPTORS]
    found = ListedRows(DESCRIPTORS, len(lines), sha256_of(lines), lines.count(b"\n"))
    require(found.rows, limits.descriptor_rows, DESCRIPTORS, "rows")
    if not lines.endswith(b"\n"):
        raise AldCode.MALFORMED(f"{DESCRIPTORS} does not end with a newline.")
    agree(manifest.descriptors, found, f"The descriptors entry of {MANIFEST}", DESCRIPTORS)
    agree(manifest.observations.cars, found.rows, "observations.cars", f"the number of rows in {DESCRIPTORS}")
    best = _best_rows(lines, manifest, limits)
    for role, winner in manifest.winners.by_role().items():
        if role in best:
            _check_available(role, winner, best[role], members, limits)
        else:
            _check_unavailable(role, winner, manifest)
    return Analysis(manifest, _read_evaluation(members, manifest) if manifest.mode == "evaluate" else None, members)


def _winner_file(role: str) -> str:
    """Return the name in the archive of a role's winning network."""
    return f"winners/{role}.evolution"


def _scores(row: Row, manifest: Manifest) -> Iterator[tuple[str, float]]:
    """Yield each role that the row qualifies for, with a score in which higher is better."""
    if manifest.mode != "train":
        return
    objectives = row.objectives
    if row.generation == manifest.observations.generations and row.selection_fitness is not None:
        yield "fitness", row.selection_fitness
    if objectives.best_lap_seconds and objectives.forward_laps:
        yield "fastest_lap", -objectives.best_lap_seconds
        if objectives.forward_laps >= manifest.conditions.clean_min_laps and not objectives.physical_contacts:
            yield "clean_laps", -objectives.best_lap_seconds


def _best_rows(lines: bytes, manifest: Manifest, limits: Limits) -> dict[str, Row]:
    """Check each descriptor row, and return the best for each role. A tie goes to the row that the manifest names."""
    population = manifest.observations.cars // manifest.observations.generations
    named = {role: winner.candidate_id for role, winner in manifest.winners.by_role().items()}
    best: dict[str, Row] = {}
    best_rank: dict[str, tuple[float, bool]] = {}
    for index, line in enumerate(io.BytesIO(lines)):
        what = f"{DESCRIPTORS} row {index + 1}"
        require(len(line) - 1, limits.descriptor_row, what)
        row = read(line, Row, what)
        row.check(index // population + 1, index % population, what)
        for role, score in _scores(row, manifest):
            rank = (score, row.candidate_id == named[role])
            if role not in best or rank > best_rank[role]:
                best[role], best_rank[role] = row, rank
    return best


def _check_unavailable(role: str, winner: Winner, manifest: Manifest) -> None:
    reason = _NONE_QUALIFIES.get(role) if manifest.mode == "train" else _FROZEN
    agree(winner.status, "unavailable", f"winners.{role}.status", "the descriptors, in which no car qualifies")
    agree(winner.reason, reason, f"winners.{role}.reason", "the mode and the descriptors")
    if any(getattr(winner, name) is not None for name in (*_OF_ROW, *_OF_OBJECTIVES, "artifact")):
        raise AldCode.MALFORMED(f"winners.{role} is unavailable, so all but its status and reason must be null.")


def _check_available(role: str, winner: Winner, row: Row, members: Mapping[str, bytes], limits: Limits) -> None:
    """Check that the manifest's winner is `row`, and that the winner's file has that row's weights."""
    name, best = _winner_file(role), "the best qualifying descriptor row"
    agree((winner.status, winner.reason), ("available", None), f"winners.{role}.status or its reason", best)
    for source, keys in ((row, _OF_ROW), (row.objectives, _OF_OBJECTIVES)):
        for key in keys:
            agree(getattr(winner, key), getattr(source, key), f"winners.{role}.{key}", best)
    data = members[name]
    agree(winner.artifact, Listed(name, len(data), sha256_of(data)), f"winners.{role}.artifact", name)
    agree(weights_sha256(data, limits, name), row.weights_sha256, name, f"the weights_sha256 of {best}")
