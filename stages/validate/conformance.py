"""One document alone: its JSON, its published schema, and RAES's own validators for it."""

from __future__ import annotations

import re
from collections import Counter
from functools import cache, lru_cache
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.evidence.locating import Locator
from evibag.bundle.evidence.schema_check import compile_schema, explain
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.raes_release import Checked, Fault, Model, Published
from evibag.stages.validate.tally import Tally, as_reason
from evibag.stages.values.rows import finding
from evibag.stages.values.sealed import SealedDocument

# Explaining a failure takes 200 times as long as finding it, and failures come in thousands alike.
_EXPLAINED_PER_CONTRACT = 20
_EXPLAINED_UP_TO = 1 << 20
_SHARED_BY_RUNS = (paths.TASK, paths.CAPTURE_SPEC, paths.AUTHORING_INPUT)
_DATETIME_CHECKS = {
    paths.RUN: "validate_experiment_run_archival_datetimes",
    paths.TASK: "validate_experiment_task_archival_datetimes",
    paths.STUDY: "validate_experiment_study_archival_datetimes",
    paths.APPARATUS: "validate_experiment_apparatus_context_archival_datetimes",
}


class Outcome(NamedTuple):
    conforms: bool | None
    model: Model = None


@cache
def _field_names(schema: bytes) -> frozenset[str]:
    """The schema's own property names, which a location may quote."""
    value = strict_json.parse_lenient(schema)
    holders = (value, *value.get("$defs", {}).values())
    names = (name for holder in holders if type(holder) is dict for name in holder.get("properties", ()))
    return frozenset(name for name in names if re.fullmatch("[a-z0-9_]{1,64}", name))


@lru_cache(maxsize=16)
def _check_input(contract: str, entry: Published, text: bytes) -> Checked:
    """The runs of a study share their inputs, and RAES takes half a second over a capture spec."""
    return raes.check_model(contract, entry, strict_json.parse_lenient(text))


def _passes(schema: bytes, value: Json) -> bool:
    try:
        return compile_schema(schema)(value)
    except ValueError:
        return False


class Conformance:
    def __init__(self, tally: Tally) -> None:
        self.used: dict[str, tuple[Published, ...]] = {}
        self._tally = tally
        self._explained: Counter[str] = Counter()

    def check(self, document: SealedDocument, value: Json) -> Outcome:
        contract, tally, digest = document.contract, self._tally, document.file.digest
        entries = self.used[contract] = raes.published(contract)
        tally.count("json", not document.file.flaw, contract)
        if document.file.flaw or not entries:
            reason = "The JSON is flawed." if document.file.flaw else "This RAES release does not have the contract."
            tally.not_run("schema", reason, contract)
            tally.not_run("model", reason, contract)
            limitation = Limitation.NONCONFORMING if document.file.flaw else Limitation.NOT_VALIDATED
            tally.findings.append(
                finding(limitation, digest, document.at, document.file.flaw and "json", document.file.flaw)
            )
            return Outcome(False if document.file.flaw else None)
        fitting = [entry for entry in entries if _passes(entry.schema, value)]
        entry = (fitting or entries)[0]
        faults = {"schema": None if fitting else self._schema_fault(document, entry, value)}
        shared = contract in _SHARED_BY_RUNS and document.text and len(document.text) <= _EXPLAINED_UP_TO
        checked = _check_input(contract, entry, document.text) if shared else raes.check_model(contract, entry, value)
        if checked.not_run:
            tally.not_run("model", checked.not_run, contract)
        else:
            faults["model"] = checked.fault
        if checked.model is not None and contract in _DATETIME_CHECKS:
            faults |= self._semantics(contract, checked.model)
        for check, fault in faults.items():
            tally.count(check, fault is None, contract)
        failed = [(check, fault) for check, fault in faults.items() if fault]
        if not failed:
            return Outcome(True, checked.model)
        check, fault = next((pair for pair in failed if pair[1].reason != "invalid"), failed[0])
        at = document.at + Locator(value)(fault.steps, _field_names(entry.schema))
        tally.findings.append(finding(Limitation.NONCONFORMING, digest, at, check, as_reason(fault.reason)))
        return Outcome(False)

    def _schema_fault(self, document: SealedDocument, entry: Published, value: Json) -> Fault:
        self._explained[document.contract] += 1
        affordable = self._explained[document.contract] <= _EXPLAINED_PER_CONTRACT
        return (
            Fault(*explain(entry.schema, value))
            if affordable and len(document.text or b"") <= _EXPLAINED_UP_TO
            else Fault((), "invalid")
        )

    def _semantics(self, contract: str, model: Model) -> dict[str, Fault | None]:
        faults: dict[str, Fault | None] = {}
        if datetimes := raes.public(_DATETIME_CHECKS[contract]):
            try:
                faults["datetimes"] = datetimes(model)
            except ValueError as error:
                faults["datetimes"] = Fault((), raes.rule_of(error) or "value_error")
        if contract == paths.RUN and (model.augmentation_disclosures or model.realized_form_disclosures):
            faults["observability"] = next((Fault((), code) for code in raes.observability_faults(model)), None)
        return faults
