"""One document alone: its JSON, its published schema, and RAES's own validators for it.

Each fault is a row, up to a bound for each document.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.evidence.locating import Locator
from evibag.bundle.evidence.schema_check import compile_schema
from evibag.bundle.metadata.limitations import Limitation
from evibag.cas.base.strict_json import Json
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.faults import MORE_FAULTS, REFUSED_VALUE, Fault, in_order, reason_for, schema_of
from evibag.stages.validate.raes_release import Model, Published
from evibag.stages.validate.report import Tally
from evibag.stages.values.rows import finding
from evibag.stages.values.sealed import SealedDocument

FAULTS_PER_DOCUMENT = 32
_DATETIME_CHECKS = {
    paths.RUN: "validate_experiment_run_archival_datetimes",
    paths.TASK: "validate_experiment_task_archival_datetimes",
    paths.STUDY: "validate_experiment_study_archival_datetimes",
    paths.APPARATUS: "validate_experiment_apparatus_context_archival_datetimes",
}

_Faults = dict[str, Sequence[Fault]]
"""For each check that ran."""


class Outcome(NamedTuple):
    conforms: bool | None
    model: Model = None


def _first(faults: Iterable[Fault]) -> list[Fault]:
    """The distinct faults, and one past the bound if there are that many."""
    found: dict[Fault, None] = {}
    for fault in faults:
        found[fault] = None
        if len(found) > FAULTS_PER_DOCUMENT:
            break
    return list(found)


def _schema_faults(entries: Sequence[Published], value: Json) -> tuple[Published, Sequence[Fault]]:
    """Of the contracts that share a `schema_version`, the one that the value is nearest to."""
    for entry in entries:
        if compile_schema(entry.schema)(value):
            return entry, ()
    explained = ((entry, _first(schema_of(entry.schema).faults(value))) for entry in entries)
    return min(explained, key=lambda pair: len(pair[1]))


def _semantic_faults(contract: str, model: Model) -> _Faults:
    faults: _Faults = {}
    if datetimes := raes.public(_DATETIME_CHECKS[contract]):
        try:
            datetimes(model)
            faults["datetimes"] = ()
        except ValueError as error:
            faults["datetimes"] = (Fault((), reason_for(str(error))),)
    if contract == paths.RUN and (model.augmentation_disclosures or model.realized_form_disclosures):
        faults["observability"] = in_order(Fault((), reason_for(code)) for code in raes.observability_faults(model))
    return faults


def _distinct(faults: _Faults) -> Iterable[tuple[str, Fault]]:
    """The model mostly refuses what the schema does, and that is one fault.

    Whether it applies its rules to an object that has a faulty field depends on the release of pydantic.
    """
    places = {fault.steps for fault in faults["schema"]}
    around = {steps[:length] for steps in places for length in range(len(steps))}
    for check, found in faults.items():
        for fault in found:
            steps = fault.steps
            if check == "model" and steps in around:
                continue
            if fault.reason != REFUSED_VALUE or places.isdisjoint(steps[:length] for length in range(len(steps) + 1)):
                yield check, fault


def _disclose(document: SealedDocument, value: Json, entry: Published, faults: _Faults, tally: Tally) -> None:
    locate, names = Locator(value), schema_of(entry.schema).field_names
    for number, (check, fault) in enumerate(islice(_distinct(faults), FAULTS_PER_DOCUMENT + 1)):
        steps, reason = fault if number < FAULTS_PER_DOCUMENT else ((), MORE_FAULTS)
        at = document.at + locate(steps, names)
        tally.findings.append(finding(Limitation.NONCONFORMING, document.file.digest, at, check, reason))


def _unchecked(document: SealedDocument, tally: Tally) -> Outcome:
    file, contract = document.file, document.contract
    reason = "The JSON is flawed." if document.flaw else "This RAES release does not have the contract."
    tally.not_run("schema", reason, contract)
    tally.not_run("model", reason, contract)
    if document.flaw:
        tally.count("conformance", False)
        tally.findings.append(finding(Limitation.NONCONFORMING, file.digest, document.at, "json", document.flaw))
        return Outcome(False)
    tally.not_run("conformance", reason)
    tally.findings.append(finding(Limitation.NOT_VALIDATED, file.digest, document.at))
    return Outcome(None)


def check_document(document: SealedDocument, value: Json, tally: Tally) -> Outcome:
    contract = document.contract
    entries = raes.published(contract)
    tally.count("json", not document.flaw, contract)
    if document.flaw or not entries:
        return _unchecked(document, tally)
    entry, broken = _schema_faults(entries, value)
    faults: _Faults = {"schema": broken}
    if contract == paths.CAPTURE_SPEC:
        with raes.remembering_output_contracts():
            checked = raes.check_model(contract, entry, value)
    else:
        checked = raes.check_model(contract, entry, value)
    if checked.not_run:
        tally.not_run("model", checked.not_run, contract)
    else:
        faults["model"] = checked.faults
    if contract in _DATETIME_CHECKS and checked.model is not None:
        faults |= _semantic_faults(contract, checked.model)
    for check, found in faults.items():
        tally.count(check, not found, contract)
    conforms = not any(faults.values())
    tally.count("conformance", conforms)
    if conforms:
        return Outcome(True, checked.model)
    _disclose(document, value, entry, faults, tally)
    return Outcome(False)
