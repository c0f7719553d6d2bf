"""The fixtures that the installed RAES release publishes."""

import json
from importlib import metadata
from typing import NamedTuple

from raes_contracts.corpus import corpus_root

CORPUS = corpus_root()
LEGACY = int(metadata.version("raes").split(".")[0]) < 4


class Fixture(NamedTuple):
    name: str
    contract_id: str
    valid: bool
    data: bytes

    @property
    def value(self):
        return json.loads(self.data)


def fixtures(family, contract_id="*"):
    return [
        Fixture(str(path.relative_to(CORPUS)), path.parent.parent.name, label == "valid", path.read_bytes())
        for label in ("valid", "invalid")
        for path in sorted(CORPUS.glob(f"fixtures/{family}/{contract_id}/{label}/*.json"))
    ]
