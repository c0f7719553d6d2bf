"""Checking one document on its own: its JSON, its published schema, and RAES's validators for its contract.

Each fault becomes a limitation, up to `FAULTS_PER_DOCUMENT` of them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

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
"""The faults found by each check that ran."""


def _first(faults: Iterable[Fault]) -> list[Fault]:
    """The first distinct faults. One more than the bound is kept, to show that there are more."""
    found: dict[Fault, None] = {}
    for fault in faults:
        found[fault] = None
        if len(found) > FAULTS_PER_DOCUMENT:
            break
    return list(found)


def _schema_faults(entries: Sequence[Published], value: Json) -> tuple[Published, Sequence[Fault]]:
    """Of the contracts that share a `schema_version`, the one that the value fits best, and its faults there."""
    for entry in entries:
        if compile_schema(entry.schema)(value):
            return entry, ()
    explained = ((entry, _first(schema_of(entry.schema).faults(value))) for entry in entries)
    return min(explained, key=lambda pair: len(pair[1]))


def _semantic_faults(contract: str, model: Model) -> _Faults:
    """Run the `datetimes` and `observability` checks, where they apply."""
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
    """Each (check, fault), without the model's faults that repeat one of the schema's.

    The model's rules on an object that has a faulty field are dropped too: only some releases of pydantic apply them.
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
    """Add a limitation for each fault, located without quoting the document."""
    locate, names = Locator(value), schema_of(entry.schema).field_names
    for number, (check, fault) in enumerate(islice(_distinct(faults), FAULTS_PER_DOCUMENT + 1)):
        steps, reason = fault if number < FAULTS_PER_DOCUMENT else ((), MORE_FAULTS)
        at = document.at + locate(steps, names)
        tally.findings.append(finding(Limitation.NONCONFORMING, document.file.digest, at, check, reason))


def _skip(document: SealedDocument, tally: Tally) -> bool | None:
    """Tally a document that cannot be checked. Returns False for flawed JSON, None for an unknown contract."""
    digest, contract = document.file.digest, document.contract
    reason = "The JSON is flawed." if document.flaw else "This RAES release does not have the contract."
    tally.count("json", not document.flaw, contract)
    tally.not_run("schema", reason, contract)
    tally.not_run("model", reason, contract)
    if document.flaw:
        tally.count("conformance", False)
        tally.findings.append(finding(Limitation.NONCONFORMING, digest, document.at, "json", document.flaw))
        return False
    tally.not_run("conformance", reason)
    tally.findings.append(finding(Limitation.NOT_VALIDATED, digest, document.at))
    return None


def check_document(document: SealedDocument, value: Json, tally: Tally) -> tuple[bool | None, Model]:
    """Check a parsed document, and add the outcomes to `tally`.

    Returns whether it conforms, which is None if nothing could check it, and RAES's model of it if it does.
    """
    contract = document.contract
    entries = raes.published(contract)
    if document.flaw or not entries:
        return _skip(document, tally), None
    entry, schema_faults = _schema_faults(entries, value)
    model, model_faults, not_run = raes.check_model(contract, entry, value)
    faults: _Faults = {"json": (), "schema": schema_faults}
    if not_run:
        tally.not_run("model", not_run, contract)
    else:
        faults["model"] = model_faults
    if contract in _DATETIME_CHECKS and model is not None:
        faults |= _semantic_faults(contract, model)
    for check, found in faults.items():
        tally.count(check, not found, contract)
    conforms = not any(faults.values())
    tally.count("conformance", conforms)
    if not conforms:
        _disclose(document, value, entry, faults, tally)
    return conforms, model if conforms else None
