"""The stage `project:catalogue`, which writes four descriptions of a study's deposit folder (`catalogue@1`).

Each fact comes from CITATION.cff, rai.json, the runs or the tables. None comes from a clock or a default.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from evibag.bundle import paths
from evibag.bundle.metadata.classes import ClassTotals
from evibag.bundle.metadata.rows import INCLUDED
from evibag.cas.base.canonical import canonical_document
from evibag.cas.base.digest import Blob
from evibag.stages.catalogue.card import card
from evibag.stages.catalogue.citation import CITATION, read_citation
from evibag.stages.catalogue.crate import crate
from evibag.stages.catalogue.croissant import croissant
from evibag.stages.catalogue.deposit import (
    CARD,
    CRATE,
    CROISSANT,
    MAPPING,
    ZENODO,
    Deposit,
    File,
    Leaf,
    RunCount,
    Table,
)
from evibag.stages.catalogue.markup import json_text
from evibag.stages.catalogue.rai import RAI, read_rai
from evibag.stages.catalogue.zenodo import zenodo
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Made, Row, media_type_of
from evibag.stages.values.task import Port, Task


class _DictionaryTable(Row):
    path: str
    rows: int
    columns: tuple[Leaf, ...]


class _DictionaryEntry(Row):
    """The part of a projection's data dictionary entry that the catalogue reads."""

    tables: tuple[_DictionaryTable, ...]


def _tables(task: Task) -> Iterator[Table]:
    blobs = {member.path: Blob(member.digest, member.size) for member in task.rows(ports.MEMBERS)}
    for digest in task.digests(ports.DICTIONARY_ENTRY):
        entry = msgspec.json.decode(task.objects.read(digest), type=_DictionaryEntry)
        for table in entry.tables:
            if table.path.endswith(".parquet"):
                yield Table(File(table.path.rpartition("/")[2], blobs[table.path]), table.rows, table.columns)


def _run_counts(task: Task) -> tuple[RunCount, ...]:
    counts = Counter((row.state, row.status, row.outcome) for row in task.rows(study.ROSTER))
    runs = (RunCount(*key, count) for key, count in counts.items())
    return tuple(sorted(runs, key=lambda it: (it.state != INCLUDED, it.state, it.status or "", it.outcome or "")))


def _deposit(task: Task) -> Deposit:
    about = {row.name: File(row.name, Blob(row.digest, row.size)) for row in task.rows(study.ABOUT)}
    classes, limitations = ClassTotals(), Counter[str]()
    for collected in task.rows(study.COLLECTED):
        classes.add_all(collected.classes)
        limitations.update(collected.limitations.keys())
    return Deposit(
        citation=read_citation(task.objects.read(about[CITATION].blob.digest)),
        statements=read_rai(task.objects.read(about[RAI].blob.digest)) if RAI in about else (),
        about=tuple(about[name] for name in sorted(about)),
        tables=tuple(sorted(_tables(task), key=lambda table: table.name)),
        runs=_run_counts(task),
        classes=classes.totals(),
        limitations=dict(sorted(limitations.items())),
    )


def _dictionary_entry(members: Iterable[Made]) -> bytes:
    entry = {
        "mapping": MAPPING,
        "target": "A Hugging Face dataset card, Croissant 1.1, RO-Crate 1.3 and Zenodo's deposit metadata.",
        "null_rules": ["What CITATION.cff and rai.json do not give is left out."],
        "references": "Files are named as they lie in a deposit: side by side, with study.tar.zst.",
        "encodings": [],
        "losses": [
            "It describes the study and its tables, and holds no evidence.",
            "Croissant has no field for a column in a structure under two lists.",
        ],
        "left_out": 0,
        "tables": [
            {"path": member.path, "rows": 1, "row_order": "One document.", "sources": [], "columns": []}
            for member in members
        ],
    }
    return canonical_document(entry)


def run(task: Task) -> None:
    """Write the dataset card, Croissant, Zenodo and RO-Crate files, and list them as members of the study."""

    def write(name: str, text: str) -> File:
        return File(name, task.objects.add([f"{text}\n".encode()]))

    deposit = _deposit(task)
    siblings = {
        write(CARD, card(deposit)): "The dataset card.",
        write(CROISSANT, json_text(croissant(deposit), 2)): "The tables, described in Croissant.",
        write(ZENODO, json_text(zenodo(deposit), 2)): "Metadata for Zenodo's deposit API.",
    }
    members = []
    for file in sorted((*siblings, write(CRATE, json_text(crate(deposit, siblings), 2))), key=lambda file: file.name):
        path = paths.projection_path(MAPPING.partition("@")[0], file.name)
        members.append(Made(path, "projection", *file.blob, media_type_of(file.name), MAPPING))
        task.give(Port(file.name), file.blob.digest)
    task.give(ports.DICTIONARY_ENTRY, task.objects.put(_dictionary_entry(members)))
    task.put_rows(ports.FINDINGS, [])
    task.put_rows(ports.MEMBERS, members)
