"""Deterministic, signed evidence bundles from sealed RAES runs.

    import evibag

    done = evibag.export("runs/trial-7", "trial-7.tar", evibag.Trust.of(keys="lab.pub"), projections=["parquet"])
    with evibag.open("trial-7.tar", evibag.Trust.of(pin=done.root)) as bundle:
        records = bundle.table("evidence_records")

Every function raises `EvibagError`, which has a stable `code`, a `message` and a `hint`. A path is a string or a
`Path`. `progress`, where a function takes it, is called with a label, the amount done, and the total or None.
"""

import importlib
from typing import TYPE_CHECKING

# The public API, by module. A module is imported when one of its names is first used, so that the command, and any
# script, loads only what it needs.
_PUBLIC_NAMES = {
    "api.exporting": ["export", "export_many", "plan"],
    "api.reading": ["Listing", "cat", "inspect", "ls", "open", "unpack"],
    "api.reproducing": ["Reproduced", "reproduce"],
    "api.sealing": ["KeyPair", "keygen", "seal", "seal_many"],
    "api.signing": ["Signed", "sign"],
    "api.studies": ["Deposited", "deposit", "study"],
    "api.transfer": ["Pulled", "Pushed", "pull", "push"],
    "bundle.comparing": ["Difference", "diff"],
    "bundle.metadata.history": ["Changes"],
    "bundle.metadata.rows": ["FormerRow", "LimitationRow", "Member", "RunRow"],
    "bundle.reader.bundle": ["Bundle"],
    "bundle.reader.contents": ["Document"],
    "bundle.reader.inspection": ["Inspection"],
    "bundle.reader.verifying": ["verify"],
    "bundle.trust.rules": ["Trust"],
    "bundle.verifier.one_pass": ["Verified"],
    "cas.base.errors": ["EvibagError"],
    "pipeline.batch": ["Batch"],
    "pipeline.export": ["Exported", "Plan"],
    "pipeline.studies.making": ["Study"],
    "sources.discovery": ["Failed"],
    "sources.sealing": ["SealedRun"],
}

# The same names, for type checkers and editors. A test holds the two lists equal.
if TYPE_CHECKING:
    from evibag.api.exporting import export as export
    from evibag.api.exporting import export_many as export_many
    from evibag.api.exporting import plan as plan
    from evibag.api.reading import Listing as Listing
    from evibag.api.reading import cat as cat
    from evibag.api.reading import inspect as inspect
    from evibag.api.reading import ls as ls
    from evibag.api.reading import open as open
    from evibag.api.reading import unpack as unpack
    from evibag.api.reproducing import Reproduced as Reproduced
    from evibag.api.reproducing import reproduce as reproduce
    from evibag.api.sealing import KeyPair as KeyPair
    from evibag.api.sealing import keygen as keygen
    from evibag.api.sealing import seal as seal
    from evibag.api.sealing import seal_many as seal_many
    from evibag.api.signing import Signed as Signed
    from evibag.api.signing import sign as sign
    from evibag.api.studies import Deposited as Deposited
    from evibag.api.studies import deposit as deposit
    from evibag.api.studies import study as study
    from evibag.api.transfer import Pulled as Pulled
    from evibag.api.transfer import Pushed as Pushed
    from evibag.api.transfer import pull as pull
    from evibag.api.transfer import push as push
    from evibag.bundle.comparing import Difference as Difference
    from evibag.bundle.comparing import diff as diff
    from evibag.bundle.metadata.history import Changes as Changes
    from evibag.bundle.metadata.rows import FormerRow as FormerRow
    from evibag.bundle.metadata.rows import LimitationRow as LimitationRow
    from evibag.bundle.metadata.rows import Member as Member
    from evibag.bundle.metadata.rows import RunRow as RunRow
    from evibag.bundle.reader.bundle import Bundle as Bundle
    from evibag.bundle.reader.contents import Document as Document
    from evibag.bundle.reader.inspection import Inspection as Inspection
    from evibag.bundle.reader.verifying import verify as verify
    from evibag.bundle.trust.rules import Trust as Trust
    from evibag.bundle.verifier.one_pass import Verified as Verified
    from evibag.cas.base.errors import EvibagError as EvibagError
    from evibag.pipeline.batch import Batch as Batch
    from evibag.pipeline.export import Exported as Exported
    from evibag.pipeline.export import Plan as Plan
    from evibag.pipeline.studies.making import Study as Study
    from evibag.sources.discovery import Failed as Failed
    from evibag.sources.sealing import SealedRun as SealedRun
else:  # Hidden from type checkers, which would otherwise accept any misspelled name.
    __all__ = sorted(name for names in _PUBLIC_NAMES.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _PUBLIC_NAMES.items():
            if name in names:
                return getattr(importlib.import_module(f"evibag.{module}"), name)
        raise AttributeError(f"module 'evibag' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
