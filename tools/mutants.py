"""Seeded mutants of the installed RAES release's fixtures, and the faults that validation finds in each.

    python -m tools.mutants 200 > faults.jsonl

The output must be the same under every release of pydantic and jsonschema-rs, and of Python.
"""

from __future__ import annotations

import json
import random
import sys
from collections.abc import Iterator
from typing import Any

from raes_contracts.corpus import corpus_root

from evibag.bundle.evidence.documents import RAES_CONTRACTS, contract_of
from evibag.cas.base.digest import digest_of
from evibag.stages.validate.conformance import check_document
from evibag.stages.validate.raes_release import caching_output_contracts
from evibag.stages.validate.report import Tally
from evibag.stages.values.rows import SealedFile
from evibag.stages.values.sealed import SealedDocument

_ODD: tuple[Any, ...] = (
    *(None, True, 0, -1, 1.0, 1.5, 2**63, 2**70, -(2**70), 1e308, [], {}, [None], {"planted": 1}, [[]], [1, 1.0]),
    *("", " ", "planted", "1", "true", "planted\n", "\u0663", "\U0001f30a", "withheld", "2026-02-30T00:00:00Z"),
    *("2026-01-01T00:00:00Z\n", "1999-01-01T00:00:00Z", "sha256:" + "0" * 64, "x" * 5000),
)


def _holders(value: Any) -> list[Any]:
    found = [value]
    for holder in found:
        found += (
            each
            for each in (holder.values() if type(holder) is dict else holder)
            if each and type(each) in (dict, list)
        )
    return found


def _mutate(document: Any, choose: random.Random) -> None:
    holder = choose.choice(_holders(document))
    key = choose.choice(list(holder) if type(holder) is dict else range(len(holder)))
    action, odd = choose.randrange(6), json.loads(json.dumps(choose.choice(_ODD)))
    if holder is document and key == "schema_version":
        return
    if action == 0:
        del holder[key]
    elif action > 1:
        holder[key] = odd
    elif type(holder) is dict:
        holder["planted"] = odd
    else:
        holder.append(json.loads(json.dumps(holder[key])))


def mutants(each: int, family: str = "*") -> Iterator[Any]:
    """That many of each fixture that names its contract."""
    for path in sorted(corpus_root().glob(f"fixtures/{family}/*/valid/*.json")):
        choose, data = random.Random(path.name), path.read_bytes()
        if contract_of(json.loads(data)) in RAES_CONTRACTS:
            for _ in range(each):
                document = json.loads(data)
                for _ in range(choose.randint(1, 3)):
                    _mutate(document, choose)
                yield document


def tally_of(document: Any) -> Tally:
    file, tally = SealedFile(digest=digest_of(b""), size=0, role="", media_type="", bound_by=()), Tally()
    with caching_output_contracts():
        check_document(SealedDocument(file, None, document["schema_version"]), document, tally)
    return tally


if __name__ == "__main__":
    for found in map(tally_of, mutants(int(sys.argv[1]), *sys.argv[2:])):
        checks = [(each["check"], each.get("contract"), each["status"]) for each in found.report("", ())["checks"]]
        print(json.dumps([checks, [(row.check, row.at, row.reason) for row in found.findings]]))
