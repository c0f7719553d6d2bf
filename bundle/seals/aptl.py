"""APTL's marker, which LilRAE writes too."""

from __future__ import annotations

from evibag.bundle.seals import form
from evibag.bundle.seals.form import Marker
from evibag.cas.base.strict_json import Json

_NAME = "seal.json"


def _read(seal: Json) -> Marker:
    form.require_sealed(seal["seal_state"])
    inventory = form.listings(_NAME, seal["inventory"], lambda entry: entry["checksum"])
    return Marker(_NAME, form.run_id_in(seal), seal["run_record_digest"].lower(), inventory, form.limitations_in(seal))


RUN_SEAL = form.versioned(_NAME, "aptl.run-seal/v1", _read)
