"""RAES's model of each conforming document, for the checks across documents."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from evibag.bundle.evidence.references import Reference
from evibag.bundle.evidence.targets import MISMATCH, Place, Target, Targets, content_of
from evibag.stages.validate import raes_release as raes
from evibag.stages.validate.raes_release import Model
from evibag.stages.validate.tally import NotRun


def reference_of(model: Model) -> Reference:
    return Reference(model.ref_kind, model.ref_id, model.ref_version)


def distinct(models: Iterable[Model]) -> dict[bytes, Model]:
    return {content_of(model.model_dump(mode="json")): model for model in models}


class Models:
    def __init__(self, kept: list[tuple[Target, Model]], refused: Iterable[Place], targets: Targets) -> None:
        """A model that was not kept, as those of records are not, is built again when a check needs it."""
        self.targets = targets
        self._by_place = {target.place: model for target, model in kept} | dict.fromkeys(refused)
        self._by_contract: dict[str, list[tuple[Target, Model]]] = defaultdict(list)
        for target, model in kept:
            self._by_contract[target.contract].append((target, model))

    def documents(self, contract: str) -> list[tuple[Target, Model]]:
        """With None for each that does not conform."""
        return self._by_contract[contract]

    def conforming(self, contract: str) -> list[Model]:
        return [model for _, model in self._by_contract[contract] if model is not None]

    def find(self, reference: Model, what: str) -> Target:
        """By kind, ID and version, so that a check can judge a wrong digest. A right one tells copies apart."""
        plain, digest = reference_of(reference), getattr(reference, "ref_digest", None)
        status, target = self.targets.resolve(Reference(plain.kind, plain.id, plain.version, digest and digest.lower()))
        if status == MISMATCH:
            status, target = self.targets.resolve(plain)
        if target is None or not target.contract:
            raise NotRun.for_want_of(what, status)
        return target

    def at(self, target: Target, what: str) -> Model:
        if target.place not in self._by_place:
            entry = raes.published(target.contract)[0]
            self._by_place[target.place] = raes.check_model(target.contract, entry, self.targets.value(target)).model
        model = self._by_place[target.place]
        if model is None:
            raise NotRun.for_want_of(what)
        for step in target.steps:
            model = getattr(model, str(step))
        return model

    def of(self, reference: Model, what: str) -> Model:
        return self.at(self.find(reference, what), what)

    def by_id(self, references: Iterable[Model], what: str) -> dict[str, Model]:
        found = [(reference.ref_id, self.find(reference, what)) for reference in references]
        for _, target in sorted(found, key=lambda pair: pair[1].file.digest):
            self.at(target, what)
        return {name: self.at(target, what) for name, target in found}
