"""Deterministic, signed evidence bundles from sealed RAES runs.

    import evibag

    done = evibag.export("runs/trial-7", "trial-7.tar", evibag.Trust.of(keys="lab.pub"), projections=["parquet"])
    with evibag.open("trial-7.tar", evibag.Trust.of(pin=done.root)) as bundle:
        records = bundle.table("evidence_records")

Every function raises `EvibagError`, which has a stable `code`, a `message` and a `hint`.
"""

import importlib
from typing import TYPE_CHECKING

# A name's module is loaded when the name is first used, so the command and each script load only what they need.
_MODULES = {
    "api.batch": ("Batch", "export_many"),
    "api.comparing": ("Difference", "diff"),
    "api.exporting": ("Exported", "Failed", "export"),
    "api.inspection": ("inspect",),
    "api.keygen": ("KeyPair", "keygen"),
    "api.planning": ("Plan", "plan"),
    "api.reproducing": ("Reproduced", "reproduce"),
    "api.sealing": ("SealedRun", "seal", "seal_many"),
    "api.signing": ("Signed", "sign"),
    "api.studies.depositing": ("Deposited", "deposit"),
    "api.studies.making": ("Study", "study"),
    "api.transfer": ("Pulled", "Pushed", "pull", "push"),
    "api.unpacking": ("unpack",),
    "bundle.metadata.rows": ("LimitationRow", "Member", "RunRow"),
    "bundle.reader.bundle": ("Bundle", "Document"),
    "api.browsing": ("Listing", "cat", "ls", "open"),
    "bundle.reader.verifying": ("verify",),
    "bundle.reader.summary": ("Inspection",),
    "bundle.trust.rules": ("Trust",),
    "bundle.verifier.one_pass": ("Verified",),
    "cas.base.errors": ("EvibagError",),
}

if TYPE_CHECKING:
    from evibag.api.batch import Batch as Batch
    from evibag.api.batch import export_many as export_many
    from evibag.api.browsing import Listing as Listing
    from evibag.api.browsing import cat as cat
    from evibag.api.browsing import ls as ls
    from evibag.api.browsing import open as open
    from evibag.api.comparing import Difference as Difference
    from evibag.api.comparing import diff as diff
    from evibag.api.exporting import Exported as Exported
    from evibag.api.exporting import Failed as Failed
    from evibag.api.exporting import export as export
    from evibag.api.inspection import inspect as inspect
    from evibag.api.keygen import KeyPair as KeyPair
    from evibag.api.keygen import keygen as keygen
    from evibag.api.planning import Plan as Plan
    from evibag.api.planning import plan as plan
    from evibag.api.reproducing import Reproduced as Reproduced
    from evibag.api.reproducing import reproduce as reproduce
    from evibag.api.sealing import SealedRun as SealedRun
    from evibag.api.sealing import seal as seal
    from evibag.api.sealing import seal_many as seal_many
    from evibag.api.signing import Signed as Signed
    from evibag.api.signing import sign as sign
    from evibag.api.studies.depositing import Deposited as Deposited
    from evibag.api.studies.depositing import deposit as deposit
    from evibag.api.studies.making import Study as Study
    from evibag.api.studies.making import study as study
    from evibag.api.transfer import Pulled as Pulled
    from evibag.api.transfer import Pushed as Pushed
    from evibag.api.transfer import pull as pull
    from evibag.api.transfer import push as push
    from evibag.api.unpacking import unpack as unpack
    from evibag.bundle.metadata.rows import LimitationRow as LimitationRow
    from evibag.bundle.metadata.rows import Member as Member
    from evibag.bundle.metadata.rows import RunRow as RunRow
    from evibag.bundle.reader.bundle import Bundle as Bundle
    from evibag.bundle.reader.bundle import Document as Document
    from evibag.bundle.reader.summary import Inspection as Inspection
    from evibag.bundle.reader.verifying import verify as verify
    from evibag.bundle.trust.rules import Trust as Trust
    from evibag.bundle.verifier.one_pass import Verified as Verified
    from evibag.cas.base.errors import EvibagError as EvibagError
else:
    __all__ = sorted(name for names in _MODULES.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"evibag.{module}"), name)
        raise AttributeError(f"module 'evibag' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
