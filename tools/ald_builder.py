"""Builds ALD runs of invented data, for the tests and for measuring. It shares no code with the reader.

    python -m tools.ald_builder FOLDER     # the parts of a run with 128,000 descriptor rows

`AldRun` derives each part from the ones below it. A test passes `edits` to change one on the way,
so that every hash above the change is still right.
"""

from __future__ import annotations

import base64
import copy
import gzip
import hashlib
import json
import random
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Document = dict[str, Any]

METRICS = {
    "total_score": "da",
    "total_speed": "da",
    "total_abs_steering": "a",
    "total_actual_distance": "da",
    "total_drifting_amount": "da",
    "total_momentum_change_frequency": "a",
    "total_throttle_change_frequency": "a",
    "total_braking_frequency": "a",
    "total_distance_from_wall": "a",
    "total_distance_from_center": "a",
    "network_novelty": "d",
    "collision_count": "d",
    "best_lap_performance": "d",
    "total_racing_line_efficiency": "d",
}
ROLES = ("fitness", "fastest_lap", "clean_laps")
OBJECTIVES = ("best_lap_seconds", "forward_laps", "physical_contacts", "collision_updates", "total_actual_distance")
IDENTITY = ("candidate_id", "generation", "car", "selection_fitness")
SUMMARY = ("schema", "version", "mode", "execution_backend", "conditions", "observations", "winners", "semantics")


def compact(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def zipped(data: bytes) -> bytes:
    return gzip.compress(data, 6, mtime=0)


def listed(data: bytes) -> Document:
    return {"bytes": len(data), "sha256": sha256(data)}


def carried(data: bytes) -> Document:
    return listed(data) | {"data_base64": base64.b64encode(data).decode()}


def network(number: int) -> bytes:
    layers = {"Shape": [2, 2, 1], "Weights": [[[number, 0.5], [1, 2]], [[3], [4]]], "Biases": [[5, 6], [-0.25]]}
    return compact({"Type": 1, "NeuralNetwork": layers})


def weights_sha256(number: int) -> str:
    return sha256(struct.pack("<9d", number, 0.5, 1, 2, 5, 6, 3, 4, -0.25))


def _measurements(seed: int) -> Document:
    draw = random.Random(seed)
    channels = {
        "values": [round(draw.uniform(0, 900), 9) for _ in range(17)] + [None],
        "population_relative": [round(draw.random(), 6) for _ in range(17)] + [None],
        "unavailable_reasons": [None] * 17 + ["no_racing_line"],
    }
    return {"raw_metrics": {name: round(draw.uniform(0, 900), 6) for name in METRICS}, "channels": channels}


class AldRun:
    """In training, the last car is the fittest. With `laps`, the first is the fastest and the second is clean."""

    def __init__(
        self,
        mode: str = "train",
        *,
        analysed: bool = True,
        generations: int = 2,
        population: int = 3,
        laps: bool = True,
        edits: dict[str, Callable[[Any], Any]] | None = None,
    ) -> None:
        self.mode, self.laps, self.edits = mode, laps, edits or {}
        self.generations, self.population = (generations, population) if mode == "train" else (1, 1)
        self.last = self.generations * self.population - 1
        self.input, self.track = self._network(-1), self._edited("track", compact({"Points": [[0, 0], [9, 4]]}))
        self.output = self._network(self.last) if mode == "train" else self.input
        self.inputs = {"track_sha256": sha256(self.track), "network_sha256": sha256(self.input)}
        self.recipe = self._edited("recipe", {"version": 1, "slot": "C", "name": "Wet oval", "settings": self.settings})
        self.members: dict[str, bytes] = {}
        self.archive = self._archive() if analysed else None
        self.receipt = self._edited("receipt", self._receipt())

    def _edited(self, part: str, value: Any) -> Any:
        """An edit changes its argument, or returns what replaces it."""
        if part not in self.edits:
            return value
        replacement = self.edits[part](value := copy.deepcopy(value))
        return value if replacement is None else replacement

    def _network(self, number: int) -> bytes:
        return self._edited("network", zipped(network(number)))

    @property
    def settings(self) -> Document:
        return (
            {"population": self.population, "generations": self.generations, "ticks": 3600, "seed": 7, "workers": 2}
            | {"mutation": 0.2, "mutation_end": 0.05, "schedule": "linear", "decay": 0, "adaptive_mutation": False}
            | {"selection": "best", "parents": 1, "elite": 0, "crossover": "none", "control_hz": 30}
            | {"collision": True, "idle": False, "mode": self.mode, "clean_min_laps": 2}
            | {"rewards": [{"metric": "total_score", "type": "default", "weight": 10}]}
        )

    def _rows(self) -> list[Document]:
        # Measurements repeat, as they must for this many rows to compress to within the archive's cap.
        rows, measurements = [], [_measurements(seed) for seed in range(4)]
        for number in range(self.last + 1):
            generation, car = number // self.population + 1, number % self.population
            lap = {0: (41.5, 1, 3, 9, 812.25), 1: (44.0, 2, 0, 0, 1630.5)}.get(number if self.laps else -1)
            rows.append(
                {"schema": 1, "generation": generation, "car": car, "candidate_id": f"g{generation:06}-c{car:06}"}
                | {"ticks_elapsed": 3600, "stats_update_count": 1800, "selection_fitness": number / 8}
                | measurements[number % 4]
                | {"objectives": dict(zip(OBJECTIVES, lap or (None, 0, 1, 2, 90.5), strict=True)) | {"active": True}}
                | {"weights_sha256": weights_sha256(number if self.mode == "train" else -1)}
            )
        return self._edited("rows", rows)

    def _winner(self, role: str, rows: list[Document]) -> Document:
        if self.mode != "train" or not (self.laps or role == "fitness"):
            reason = "no_completed_lap" if role == "fastest_lap" else "no_eligible_clean_laps"
            reason = reason if self.mode == "train" else "frozen_evaluation_does_not_select_winners"
            return dict.fromkeys((*IDENTITY, *OBJECTIVES, "artifact")) | {"status": "unavailable", "reason": reason}
        number, name = {"fitness": self.last, "fastest_lap": 0, "clean_laps": 1}[role], f"winners/{role}.evolution"
        row, self.members[name] = rows[number], self._network(number)
        facts = {key: row[key] for key in IDENTITY} | {key: row["objectives"][key] for key in OBJECTIVES}
        return facts | {"status": "available", "reason": None, "artifact": {"name": name} | listed(self.members[name])}

    def _manifest(self, rows: list[Document], lines: bytes) -> Document:
        conditions = self.inputs | {"vehicle_type": 1, "requested_ticks": 3600, "control_hz": 30, "collision": True}
        counts = {"generations": self.generations, "cars": self.last + 1}
        kinds = {"d": "default", "a": "average"}
        return {
            "schema": "ald.run-analysis",
            "version": 1,
            "mode": self.mode,
            "execution_backend": "cuda",
            "conditions": conditions | {"idle": False, "math_profile": "proton", "clean_min_laps": 2},
            "observations": counts | {"raw_metric_count": 14, "reward_channel_count": 18},
            "winners": {role: self._winner(role, rows) for role in ROLES},
            "semantics": dict.fromkeys((*ROLES, "channels", "collision_count", "evaluation", "training"), "Invented."),
            "metric_names": list(METRICS),
            "reward_channels": [{"metric": name, "type": kinds[kind]} for name in METRICS for kind in METRICS[name]],
            "settings": self.settings,
            "descriptors": {"name": "descriptors.jsonl", "rows": lines.count(b"\n")} | listed(lines),
        }

    def _archive(self) -> bytes:
        rows = self._rows()
        lines = self._edited("lines", b"".join(compact(row) + b"\n" for row in rows))
        self.manifest = self._edited("manifest", self._manifest(rows, lines))
        self.members |= {"analysis.json": compact(self.manifest), "descriptors.jsonl": lines}
        if self.mode == "evaluate":
            evaluation = {"schema": "ald.frozen-evaluation", "version": 1, "conditions": self.manifest["conditions"]}
            evaluation |= {"input_sha256": sha256(self.input), "weights_unchanged": True, "measurements": rows[0]}
            self.members["evaluation.json"] = compact(self._edited("evaluation", evaluation))
        self.members = self._edited("members", self.members)
        files = [{"name": name} | carried(data) for name, data in self.members.items()]
        envelope = self._edited("envelope", {"schema": "ald.run-analysis-archive", "version": 1, "files": files})
        self.expanded = self._edited("expanded", compact(envelope))
        return self._edited("archive", zipped(self.expanded))

    def _receipt(self) -> Document:
        results = {"best_score": 9.5, "mean_score": 4, "best_lap_seconds": None, "lapped_cars": 0, "simulated_ticks": 9}
        report = (
            {"vehicle_type": 1, "vehicle_name": "Rally", "population": self.population, "requested_ticks": 3600}
            | {"generations_completed": self.generations, "generations_requested": self.generations}
            | {"elapsed_seconds": 12.5, "candidate_validated": True, "execution_backend": "cuda"}
            | {"inputs": self.inputs, "settings": self.settings}
            | {"history": [{"generation": done + 1, "mutation": 0.2} | results for done in range(self.generations)]}
            | results
        )
        if self.archive is not None:
            report["analysis_summary"] = {key: self.manifest.get(key) for key in SUMMARY}
        receipt = {"version": 1, "kind": "run", "state": "completed", "build_id": "build-1.4", "backend": "gpu"}
        return receipt | {"output_sha256": sha256(self.output), "report": report}

    def bundle(self) -> bytes:
        artifacts = {
            "selected_network": {"format": "evolution", "kind": "result"} | carried(self.output),
            "selected_track": {"format": "track", "source": "upload"} | carried(self.track),
            "selected_recipe": self.recipe,
            "run_receipt": self.receipt,
        }
        if self.archive is not None:
            artifacts["analysis_archive"] = {"format": "ald.run-analysis-archive+gzip"} | carried(self.archive)
        bundle = {"schema": "ald.portable-bundle", "version": 1 if self.archive is None else 2, "artifacts": artifacts}
        return compact(self._edited("bundle", bundle))

    def write(self, folder: Path) -> dict[str, Path]:
        """Write the parts under their unpacked names, and return each with its `evibag ald pack` option."""
        parts = {
            "--network": ("selected_network.evolution", self.output),
            "--track": ("selected_track.track", self.track),
            "--recipe": ("selected_recipe.json", json.dumps(self.recipe, indent=2).encode() + b"\n"),
            "--receipt": ("run_receipt.json", json.dumps(self.receipt, indent=2).encode() + b"\n"),
        } | ({} if self.archive is None else {"--analysis": ("analysis_archive.gz", self.archive)})
        folder.mkdir(parents=True)
        for name, data in parts.values():
            (folder / name).write_bytes(data)
        return {option: folder / name for option, (name, _) in parts.items()}


def at_the_cap() -> AldRun:
    return AldRun(generations=1_000, population=128)


if __name__ == "__main__":
    [target] = sys.argv[1:]
    print(*(f"{option} {path}" for option, path in at_the_cap().write(Path(target)).items()))
