"""Calls to the public checks of the installed RAES release, which is imported at first use, and only here.

A check that an early release does not have yet is reported as not run. Anything else that a release lacks stops
the export, so that a later RAES never passes a document just because a check was renamed.

RAES's errors quote source values, and pydantic's vary by release. So only a location and one of evibag's own reason
codes leave this module.

Two speed-ups change a global setting for a moment. Both are skipped while the process has another thread.
"""

from __future__ import annotations

import gc
import importlib
import importlib.util
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import metadata
from types import ModuleType
from typing import Any, NamedTuple

import msgspec

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.evidence.locating import holds
from evibag.bundle.evidence.targets import AMBIGUOUS
from evibag.cas.base import strict_json
from evibag.cas.base.errors import EvibagError, printable
from evibag.cas.base.parallel import is_only_thread
from evibag.cas.base.strict_json import Json
from evibag.stages.validate.faults import BROKEN_RULE, REFUSED_VALUE, Fault, in_order, reason_for

Model = Any
"""An instance of one of RAES's models."""

# The `schema_version` values whose contracts are not named after them.
_CONTRACT_IDS = {
    "runtime-operation/v1": ("operation-receipt-v1", "operation-status-v1"),
    "scenario-instantiation/v1": ("scenario-instantiation-request-v1",),
}
_HAS_EVERY_CHECK = (8, 1, 0)
_CONTRACTS, _CORPUS, _CONFORMANCE = "raes_contracts.contracts", "raes_contracts.corpus", "raes_conformance.conformance"


class Published(NamedTuple):
    """A contract as RAES publishes it: its JSON Schema, its entry in the publication ledger, and its model's name."""

    contract_id: str
    schema: bytes
    publication: bytes | None
    model_name: str


class NotRun(Exception):
    """A check lacks one of its inputs. The message is the reason that the report gives."""

    @classmethod
    def for_want_of(cls, what: str, status: str = "") -> NotRun:
        """The input `what` is missing. `status` is how the reference to it resolved."""
        if status == AMBIGUOUS:
            return cls(f"{what} could be any of several documents.")
        return cls(f"{what} is not in the bundle, or does not conform.")


def _lacks(what: str) -> EvibagError:
    """The error for a release that lacks something that evibag calls."""
    return Code.RELEASES_UNAVAILABLE(
        f"RAES {printable(metadata.version('raes'))} lacks {what}, which evibag needs to validate documents.",
        f"Use a later evibag, or RAES {'.'.join(map(str, _HAS_EVERY_CHECK))}: install it, or name it with --raes.",
    )


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise _lacks(f"a working module {name}") from error


@cache
def _module(name: str) -> ModuleType:
    """Import a module of RAES, with pydantic's `defer_build` on and the garbage collector off.

    RAES defines a thousand models, and an export uses a few. Building each on first use more than halves the import,
    which the benchmark row `medium, cold` needs, and changes no model's behaviour.
    """
    import pydantic  # Here, since most studies have no document to check.

    if not is_only_thread():
        return _import(name)
    config, collecting = pydantic.BaseModel.model_config, gc.isenabled()
    before = config.copy()
    config["defer_build"] = True
    gc.disable()
    try:
        return _import(name)
    finally:
        config.pop("defer_build", None)
        config.update(before)
        if collecting:
            gc.enable()


def _member(module: str, name: str) -> Any:
    """An attribute that a module of RAES must have."""
    found = getattr(_module(module), name, None)
    if found is None:
        raise _lacks(f"{module}.{name}")
    return found


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that a changed signature stops the export. Its TypeError would count against the document."""
    signature = inspect.signature(function)

    def call(*args: Any, **keywords: Any) -> Any:
        try:
            signature.bind(*args, **keywords)
        except TypeError:
            raise _lacks(f"a form of {name} that takes the arguments of earlier releases") from None
        return function(*args, **keywords)

    return call


@cache
def _function(module: str, name: str) -> Callable[..., Any]:
    """A function that a module of RAES must have."""
    return _guarded(name, _member(module, name))


class Checked(NamedTuple):
    """The outcome of RAES's own validator. If none ran, `not_run` says why."""

    model: Model = None
    faults: tuple[Fault, ...] = ()
    not_run: str | None = None


@cache
def _exported(name: str) -> Any:
    """A public function or class of RAES's contracts, or None."""
    return getattr(_module(_CONTRACTS), name, None) or getattr(_module(f"{_CONTRACTS}.time_model"), name, None)


@cache
def public(name: str) -> Callable[..., Any] | None:
    """One of RAES's checks, or a class of its inputs. None if this release is too early to have it."""
    if function := _exported(name):
        return _guarded(name, function)
    if tuple(map(int, re.findall(r"\d+", metadata.version("raes")))) >= _HAS_EVERY_CHECK:
        raise _lacks(f"{_CONTRACTS}.{name}")
    return None


def required(*names: str) -> Callable[..., Any]:
    """The first of these checks that the release has. Raises `NotRun` if it is too early to have any."""
    if function := next(filter(None, map(public, names)), None):
        return function
    raise NotRun("This RAES release does not have the check.")


@cache
def published(contract: str) -> tuple[Published, ...]:
    """The contracts that RAES publishes for a `schema_version`: none, one, or rarely two."""
    found, schemas = [], _function(_CORPUS, "corpus_family_root")(_member(_CORPUS, "SCHEMAS"))
    for contract_id in _CONTRACT_IDS.get(contract, (contract.replace("/", "-"),)):
        for path in sorted(schemas.glob(f"*/{contract_id}.json")):
            entry = _function(_CORPUS, "corpus_root")() / "schema-publication" / "entries" / path.name
            schema = path.read_bytes()
            title = strict_json.parse_lenient(schema).get("title", "")
            found.append(Published(contract_id, schema, entry.read_bytes() if entry.is_file() else None, title))
    return tuple(found)


_RESOLVER = "resolve_evidence_output_contract"
_RESOLVING = ("raes_contracts.evidence_output_validation", "raes_contracts._evidence_content_validation")


@cache
def _resolvers() -> list[tuple[ModuleType, Callable[[str], object], Callable[[str], object]]]:
    """Each module of RAES that looks up output contracts, with its own function and a caching one."""
    modules = [_module(name) for name in _RESOLVING if importlib.util.find_spec(name)]
    plain = {module: getattr(module, _RESOLVER) for module in modules if hasattr(module, _RESOLVER)}
    caching = {function: cache(function) for function in plain.values()}
    return [(module, function, caching[function]) for module, function in plain.items()]


@contextmanager
def caching_output_contracts() -> Iterator[None]:
    """Cache RAES's look-up of output contracts inside the block, unless another thread could see the patch.

    At each look-up RAES checks its own schema against the metaschema. That takes 90 ms, several times for each capture
    requirement, and would be nearly all the time of the benchmark row `A study of 1,000 small runs`. The result is
    immutable, and depends only on the contract's name.
    """
    resolvers = _resolvers() if is_only_thread() else []
    try:
        for module, _, caching in resolvers:
            setattr(module, _RESOLVER, caching)
        yield
    finally:
        for module, plain, _ in resolvers:
            setattr(module, _RESOLVER, plain)


def _fault(value: Json, error: Json) -> Fault:
    """The fault for one of pydantic's errors: either a rule of RAES's, or a value that pydantic refused."""
    is_rule, steps = error["type"] in ("value_error", "assertion_error"), []
    # A `loc` step that is not in the value names a union's branch. Only a rule's error is located past that step.
    for step in error["loc"]:
        if holds(value, step):
            steps.append(step)
            value = value[step]
        elif not is_rule:
            break
    return Fault(tuple(steps), reason_for(str(error["ctx"]["error"])) if is_rule else REFUSED_VALUE)


def _build(model: Any, value: Json) -> Checked:
    """Validate a value with a model class."""
    import pydantic

    try:
        return Checked(model.model_validate(value))
    except pydantic.ValidationError as refusal:
        errors = refusal.errors(include_url=False, include_input=False)
        return Checked(faults=in_order(_fault(value, error) for error in errors))
    except pydantic.PydanticUserError:
        raise  # The installation is at fault, and not the document.
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return Checked(faults=(Fault((), BROKEN_RULE),))


@lru_cache(maxsize=8)
def _build_capture_spec(model: Any, text: bytes) -> Checked:
    """The runs of a study share their capture specs, and without `caching_output_contracts` each takes 0.5 s."""
    return _build(model, msgspec.json.decode(text))


def check_model(contract: str, entry: Published, value: Json) -> Checked:
    """Validate with the contract's public model, or with RAES's conformance registry, which is slow to load."""
    model = _exported(entry.model_name)
    if model and contract == paths.CAPTURE_SPEC:
        checked = _build_capture_spec(model, msgspec.json.encode(value))
    else:
        checked = _build(model, value) if model else Checked()
    if checked.faults or (model and contract in paths.ROLE_OF_CONTRACT):
        return checked
    found = _function(_CONFORMANCE, "validate_contract_payload")(entry.contract_id, value)
    codes = {diagnostic.code for diagnostic in found} - {"conformance.semantic-context-required"}
    if codes - {"conformance.contract-unknown"}:
        return Checked(faults=(Fault((), BROKEN_RULE),))
    if codes and not model:
        return Checked(not_run="This RAES release publishes no validator for the contract.")
    return checked


def dumped(contract: str, value: Json) -> Json | None:
    """The form of a document that RAES digests, with its model's defaults filled in. None if it has no model."""
    for entry in published(contract):
        if (model := _exported(entry.model_name)) and (built := _build(model, value).model) is not None:
            return built.model_dump(mode="json")
    return None


def observability_faults(run: Model) -> list[str]:
    """The codes of RAES's diagnostics for a run's augmentation and realized-form disclosures."""
    found = _function(_CONFORMANCE, "observability_evidence_conformance_diagnostics")(run)
    return sorted(diagnostic.code for diagnostic in found)


def artifact_manifest_faults(manifest: Model, parent: Model, readers: object) -> list[str]:
    """The codes of RAES's diagnostics for an artifact manifest. `readers` has a binary file for each artifact ID."""
    validate = _function("raes_contracts.associated_artifacts", "validate_associated_artifact_manifest")
    return sorted(diagnostic.code for diagnostic in validate(manifest, parent=parent, artifact_readers=readers))


def preload() -> None:
    """Import RAES, and build the two models that nearly every export needs, so that forked workers inherit them."""
    for contract, name in ((paths.RUN, "ExperimentRunModel"), (paths.RECORD, "ExperimentEvidenceRecordModel")):
        _member(_CONTRACTS, name).model_rebuild()
        if not published(contract):
            raise _lacks(f"the schema of {contract}")
