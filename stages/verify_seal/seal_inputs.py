"""An authenticated seal, as the inputs of the gathering step."""

from __future__ import annotations

import json

from stages.verify_seal.authenticate import Seal

ACCOUNT = "seal/account.json"
MARKER = "seal/seal.json"
ATTESTATION = "seal/attestation.dsse.json"


def inputs_of(seal: Seal) -> dict[str, bytes]:
    parts = {ACCOUNT: json.dumps(seal.account.as_json()).encode(), MARKER: seal.marker, ATTESTATION: seal.attestation}
    return {name: data for name, data in parts.items() if data is not None}
