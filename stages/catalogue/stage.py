"""The stage `project:catalogue`, which writes up to four descriptions of a study's deposit folder (`catalogue@2`).

Each fact comes from CITATION.cff, rai.json, `--files-at`, the runs or the tables.
None comes from a clock or a default.
"""

from __future__ import annotations

from collections.abc import Iterable

from evibag.bundle import paths
from evibag.bundle.metadata.envelope import CATALOGUE
from evibag.cas.base.canonical import canonical_document
from evibag.stages.catalogue.card import card
from evibag.stages.catalogue.deposit import CARD, CRATE, CROISSANT, ZENODO, Deposit, File
from evibag.stages.catalogue.descriptions import crate, croissant
from evibag.stages.catalogue.markup import json_text
from evibag.stages.catalogue.zenodo import zenodo
from evibag.stages.values import ports
from evibag.stages.values.rows import Made, media_type_of
from evibag.stages.values.task import Port, Task


def _dictionary_entry(members: Iterable[Made]) -> bytes:
    entry = {
        "mapping": CATALOGUE,
        "target": "A Hugging Face dataset card, Croissant 1.1, RO-Crate 1.3 and a record for Zenodo (InvenioRDM).",
        "null_rules": ["What CITATION.cff and rai.json do not give is left out, and so is a file that requires it."],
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

    deposit = Deposit(task)
    files = {write(CARD, card(deposit)): "The dataset card."}
    if CROISSANT in deposit.written:
        files[write(CROISSANT, json_text(croissant(deposit), 2))] = "The tables, described in Croissant."
    if ZENODO in deposit.written:
        files[write(ZENODO, json_text(zenodo(deposit), 2))] = "A record for Zenodo's API."
    if CRATE in deposit.written:
        files[write(CRATE, json_text(crate(deposit, files), 2))] = "The RO-Crate."
    members = []
    for file in sorted(files, key=lambda file: file.name):
        path = paths.projection_path(CATALOGUE.partition("@")[0], file.name)
        members.append(Made(path, "projection", *file.blob, media_type_of(file.name), CATALOGUE))
        task.give(Port(file.name), file.blob.digest)
    task.give(ports.DICTIONARY_ENTRY, task.objects.put(_dictionary_entry(members)))
    task.put_rows(ports.FINDINGS, [])
    task.put_rows(ports.MEMBERS, members)
