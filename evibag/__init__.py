"""Deterministic, signed evidence bundles from sealed RAES runs.

    import evibag

    done = evibag.export("runs/trial-7", "trial-7.tar", evibag.Trust.of(keys="lab.pub"), projections=["parquet"])
    with evibag.open("trial-7.tar", evibag.Trust.of(pin=done.root)) as bundle:
        records = bundle.table("evidence_records")

Every function raises `EvibagError`, which has a stable `code`, a `message` and a `hint`. A path is a string or a
`Path`. `progress`, where a function takes it, is called with a label, the amount done, and the total or None.
"""

import functools
import importlib
from typing import TYPE_CHECKING

# These lines are the public API. At run time `__getattr__` carries out each one when its name is first used,
# so that the command, and any script, loads only the modules that it needs.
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
else:

    @functools.cache
    def _public_names() -> dict[str, str]:
        """Map each name imported above to its module."""
        lines = (line.split() for line in __spec__.loader.get_source(__name__).splitlines())
        return {words[5]: words[1] for words in lines if words[::2] == ["from", "import", "as"]}

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if name not in _public_names():
            raise AttributeError(f"module 'evibag' has no attribute {name!r}")
        return getattr(importlib.import_module(_public_names()[name]), name)

    def __dir__() -> list[str]:
        return sorted(_public_names())
