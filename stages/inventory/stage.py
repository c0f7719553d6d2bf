"""The `inventory` stage. The digest of its `bundle.json` is the root."""

from __future__ import annotations

import json
import pkgutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from cas.digest import Digest
from cas.objects import Blob
from cas.strict_json import Json
from stages.bundle import limits, packaging, paths
from stages.bundle.codes import Code
from stages.bundle.envelope import Account, Envelope
from stages.bundle.limitations import BY_CODE, LimitationCount
from stages.bundle.schema_check import compile_schema, explain
from stages.inventory.rows import InventoryRow, generated_row, sealed_row
from stages.inventory.secrets import screened
from stages.sealed import Sealed
from stages.task import Outputs, Task
from stages.values import (
    FINDINGS,
    MEMBERS,
    Annotation,
    Finding,
    Generated,
    as_lines,
    canonical,
    encode,
    generated,
    load_lines,
)

_SCHEMAS = {name: canonical(packaging.json_schema(name)) for name in packaging.SHAPES}
_BATCH = 1024
_RANK = {code: rank for rank, code in enumerate(BY_CODE)}


def _add(task: Task, name: str, blocks: Iterable[bytes]) -> Blob:
    return task.objects.add(screened(name, block) for block in blocks)


def _require_valid(name: str, value: Json) -> None:
    if not compile_schema(_SCHEMAS[name])(value):
        steps, keyword = explain(_SCHEMAS[name], value)
        raise Code.METADATA_REFUSED(f"{name}.json would break its schema's {keyword} at /{'/'.join(map(str, steps))}.")


def _packaging(task: Task, findings: list[Finding]) -> list[Generated]:
    """The files that describe the bundle. The verifier holds each row of the two JSON Lines files to its schema."""
    dictionary = {
        "contracts": json.loads(task.read("validate/contracts.json")),
        "projections": [msgspec.json.decode(task.read(name)) for name in task.each("dictionary.json")],
    }
    validation = json.loads(screened(paths.VALIDATION, task.read("validate/validation.json")))
    _require_valid("dictionary", dictionary)
    _require_valid("validation", validation)
    readme = pkgutil.get_data("stages.inventory", "data/stage.README.md") or b""
    return [
        generated(paths.README, "packaging", _add(task, paths.README, [readme]), "text/markdown"),
        generated(paths.DICTIONARY, "packaging", _add(task, paths.DICTIONARY, [canonical(dictionary)])),
        generated(
            paths.LIMITATIONS, "packaging", _add(task, paths.LIMITATIONS, as_lines(findings)), "application/x-ndjson"
        ),
        *(
            generated(paths.schema_path("packaging", name), "schema", task.objects.add([data]))
            for name, data in _SCHEMAS.items()
        ),
    ]


def _rows(task: Task, sealed: Sealed, findings: list[Finding]) -> Iterator[InventoryRow]:
    codes: dict[Digest, list[str]] = defaultdict(list)
    for found in findings:
        if found.source and found.code not in codes[found.source]:
            codes[found.source].append(found.code)
    # Files and annotations are both in the order of their digests.
    notes = load_lines(task.objects, task.inputs["validate/annotations.jsonl"], Annotation)
    note = next(notes, None)
    for file in sealed.files():
        own = note if note and note.digest == file.digest else None
        note = next(notes, None) if own else note
        if not file.omitted:
            yield sealed_row(file, own, codes)
    made = [file for name in task.each(MEMBERS) for file in load_lines(task.objects, task.inputs[name], Generated)]
    yield from (generated_row(file, codes) for file in made + _packaging(task, findings))


def run(task: Task) -> Outputs:
    findings = [found for name in task.each(FINDINGS) for found in load_lines(task.objects, task.inputs[name], Finding)]
    findings.sort(key=lambda found: _RANK[found.code])
    with Sealed.of(task) as sealed:
        rows = sorted(
            (row.path, row.digest, row.sealed_after_run, encode(row)) for row in _rows(task, sealed, findings)
        )
        summary = sealed.summary
    limits.require(len(rows), limits.MEMBERS, "The number of members")
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    inventory = _add(task, paths.INVENTORY, (b"\n".join([row[3] for row in batch]) + b"\n" for batch in batches))
    manifest = task.objects.add(b"".join([paths.manifest_line(row[1], row[0]) for row in batch]) for batch in batches)
    envelope = Envelope(
        account=Account.from_json(json.loads(task.read("verify-seal/account.json"))),
        run=summary.run,
        sealed_after_run=sum(late for _, _, late, _ in rows),
        withheld=summary.withheld,
        projections=tuple(task.parameters["projections"].split()),
        libraries={name.split()[1]: value for name, value in task.parameters.items() if name.startswith("recorded ")},
        limitations=tuple(LimitationCount(*pair) for pair in Counter(found.code for found in findings).items()),
        members=len(rows),
        inventory=inventory.digest,
        inventory_size=inventory.size,
        manifest=manifest.digest,
    ).encode()
    _require_valid("bundle", json.loads(envelope))
    return {
        paths.ENVELOPE: _add(task, paths.ENVELOPE, [envelope]).digest,
        paths.INVENTORY: inventory.digest,
        paths.MANIFEST: manifest.digest,
    }
