"""BigRAE's two markers. Its models have defaults for `seal_state` and a checksum's `algorithm`, which may be absent."""

from __future__ import annotations

from evibag.bundle.seals import form
from evibag.bundle.seals.form import Listing, Malformed, Marker
from evibag.cas.base.strict_json import Json

_NAME = "seal.json"
_OUTCOME = "outcome.json"


def _inventory(seal: Json) -> list[Listing]:
    form.require_sealed(seal.get("seal_state", "sealed"))
    return form.listings(_NAME, seal["inventory"], lambda entry: {"algorithm": "sha256", **entry["checksum"]})


def _trial(seal: Json) -> Marker:
    record = seal["run_record_digest"].lower()
    return Marker(_NAME, form.run_id_in(seal), record, _inventory(seal), form.limitations_in(seal))


def _assigned_trial(seal: Json) -> Marker:
    outcome, inventory = seal["outcome_digest"].lower(), _inventory(seal)
    if not any(listing[:2] == (_OUTCOME, outcome) for listing in inventory):
        raise Malformed(f"does not list an {_OUTCOME} with its outcome_digest")
    return Marker(_NAME, form.run_id_in(seal), outcome, inventory, form.limitations_in(seal))


TRIAL_SEAL = form.versioned(_NAME, "bigrae.trial-seal/v1", _trial)
ASSIGNED_TRIAL_SEAL = form.versioned(_NAME, "bigrae.assigned-trial-seal/v1", _assigned_trial)
