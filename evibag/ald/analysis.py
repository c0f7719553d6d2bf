"""An analysis archive that agrees with itself: its manifest, its files, every descriptor row and its winners."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from evibag.ald import descriptors, winners
from evibag.ald.archive import read_members
from evibag.ald.codes import AldCode
from evibag.ald.descriptors import Row
from evibag.ald.limits import Limits
from evibag.ald.manifest import NAME as MANIFEST
from evibag.ald.manifest import Conditions, ListedRows, Manifest, read_manifest
from evibag.ald.payloads import sha256_of
from evibag.ald.typed_json import Exact, Sha256, agree, read

_EVALUATION, _STARS = "evaluation.json", "stars.json"


class Evaluation(Exact, frozen=True):
    schema: Literal["ald.frozen-evaluation"]
    version: Literal[1]
    conditions: Conditions
    input_sha256: Sha256
    weights_unchanged: bool
    measurements: Row


class _Stars(msgspec.Struct):
    """Any object: its fields are not documented."""


@dataclass(frozen=True)
class Analysis:
    manifest: Manifest
    evaluation: Evaluation | None
    members: Mapping[str, bytes] = field(repr=False)

    @property
    def winners(self) -> dict[str, bytes]:
        """The network of each role that has a winner."""
        names = {role: winners.file_of(role) for role in self.manifest.winners.by_role()}
        return {role: self.members[name] for role, name in names.items() if name in self.members}


def _check_names(manifest: Manifest, members: Mapping[str, bytes]) -> None:
    required = {MANIFEST, descriptors.NAME}
    if manifest.mode == "train":
        available = [role for role, winner in manifest.winners.by_role().items() if winner.status == "available"]
        required.update(map(winners.file_of, ["fitness", *available]))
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
    row = read(members[descriptors.NAME], Row, descriptors.NAME)
    agree(evaluation.conditions, manifest.conditions, "The evaluation's conditions object", f"that of {MANIFEST}")
    agree(evaluation.input_sha256, manifest.conditions.network_sha256, "input_sha256", "conditions.network_sha256")
    agree(evaluation.measurements, row, "The evaluation's measurements object", "the descriptor row")
    return evaluation


def read_analysis(data: bytes, limits: Limits) -> Analysis:
    members = read_members(data, limits)
    if MANIFEST not in members:
        raise AldCode.MEMBERS(f"analysis_archive lacks {MANIFEST}.")
    manifest = read_manifest(members[MANIFEST])
    _check_names(manifest, members)
    if _STARS in members:
        if not limits.stars:
            raise AldCode.NOT_PORTABLE(
                f"analysis_archive holds {_STARS}, which the format's description does not have."
            )
        read(members[_STARS], _Stars, _STARS)
    lines = members[descriptors.NAME]
    found = ListedRows(descriptors.NAME, len(lines), sha256_of(lines), descriptors.count_rows(lines, limits))
    agree(manifest.descriptors, found, f"The descriptors entry of {MANIFEST}", descriptors.NAME)
    agree(manifest.observations.cars, found.rows, "observations.cars", f"the number of rows in {descriptors.NAME}")
    winners.check_winners(manifest, descriptors.read_rows(lines, manifest.population, limits), members, limits)
    return Analysis(manifest, _read_evaluation(members, manifest) if manifest.mode == "evaluate" else None, members)
