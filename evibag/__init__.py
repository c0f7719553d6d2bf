"""Deterministic, signed evidence bundles from sealed RAES runs.

    import evibag

    done = evibag.export("runs/trial-7", "trial-7.tar", evibag.Trust.of(keys="lab.pub"), projections=["parquet"])
    with evibag.open("trial-7.tar", evibag.Trust.of(pin=done.root)) as bundle:
        records = bundle.table("evidence_records")

Every function raises `EvibagError`, which has a stable `code`, a `message` and a `hint`.
"""

from cas.errors import EvibagError
from pipeline.batch import Batch, export_many
from pipeline.comparing import Difference, diff
from pipeline.exporting import Exported, Failed, export
from pipeline.inspection import Inspection, inspect
from pipeline.keygen import KeyPair, keygen
from pipeline.planning import Plan, plan
from pipeline.reproducing import Reproduced, reproduce
from pipeline.sealing import SealedRun, seal
from pipeline.signing import Signed, sign
from pipeline.transfer import Pulled, Pushed, pull, push
from pipeline.unpacking import unpack
from stages.bundle.opening import open_bundle as open
from stages.bundle.opening import verify
from stages.bundle.reader import Bundle, Document
from stages.bundle.rows import LimitationRow, Member
from stages.bundle.trust import Trust
from stages.bundle.verifier import Verified

__all__ = [
    "Batch",
    "Bundle",
    "Difference",
    "Document",
    "EvibagError",
    "Exported",
    "Failed",
    "Inspection",
    "KeyPair",
    "LimitationRow",
    "Member",
    "Plan",
    "Pulled",
    "Pushed",
    "Reproduced",
    "SealedRun",
    "Signed",
    "Trust",
    "Verified",
    "diff",
    "export",
    "export_many",
    "inspect",
    "keygen",
    "open",
    "plan",
    "pull",
    "push",
    "reproduce",
    "seal",
    "sign",
    "unpack",
    "verify",
]
