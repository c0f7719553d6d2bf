"""The catalogue stage on tables and rows that a test chooses, laid out as a deposit."""

import json
from pathlib import Path

from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.rows import RunRow
from evibag.stages.catalogue import stage
from evibag.stages.values import ports, study
from evibag.stages.values.rows import Made
from evibag.stages.values.task import Task
from tests.toy.memory_store import MemoryStore

EXAMPLE = Path(__file__).parents[2] / "docs" / "example-study"
ABOUT = {name: (EXAMPLE / name).read_bytes() for name in ("CITATION.cff", "rai.json")}
FULL_CITATION = b"""\
cff-version: 1.2.0
message: Cite the paper.
title: Gates & locks
abstract: |
  The first paragraph,
  on two lines.

  The second.
authors:
  - &first
    family-names: No
    given-names: Given
    name-particle: van
    name-suffix: Jr.
    affiliation: Example Laboratory
    orcid: https://orcid.org/0000-0000-0000-0001
  - name: Example Laboratory
    website: https://lab.example
version: 1.10
date-released: 2026-03-09
license: [CC-BY-4.0, MIT]
identifiers:
  - type: doi
    value: 10.1234/gates
keywords: [gates, 2026, yes]
repository-code: https://code.example/gates
preferred-citation:
  type: article
  title: On gates
  authors: [*first]
  year: 2026
  doi: 10.1234/paper
"""
FULL_RAI = b"""{
  "rai:dataBiases": ["One.", "Two."],
  "dataCollection": "By script.",
  "dataCollectionTimeFrame": ["2026-01-01", "2026-02-01"],
  "hasSyntheticData": false,
  "prov:wasDerivedFrom": "https://source.example",
  "prov:wasGeneratedBy": "A simulator."
}"""
RUNS = [
    study.Collected(
        RunRow("a", "included", "run", "completed", "succeeded"),
        classes=(ClassTotal("internal", 2, 1500), ClassTotal("withheld", omitted=1)),
        limitations={"reference.external": 5},
    ),
    study.Collected(
        RunRow("b", "included", "run", "failed", "failed"),
        classes=(ClassTotal("internal", 1, 20),),
        limitations={"reference.external": 2},
    ),
]


def run_stage(about=ABOUT, entries=(), files=None, runs=RUNS, absent=()):
    """`entries` are the projections' in the dictionary, and `files` holds their bytes by path."""
    objects, inputs = MemoryStore(), {}

    def node(name, rows):
        task = Task(objects, {})
        for port, values in rows.items():
            task.put_rows(port, values)
        inputs.update({f"{name}/{port}": digest for port, digest in task.outputs.items()})

    added = [study.About(name, *objects.add([data])) for name, data in about.items()]
    node("collect", {study.ABOUT: added, study.COLLECTED: runs})
    inputs[f"collect/{study.VERSION.name}"] = objects.put(b"{}")
    node("roster", {study.ROSTER: [*(run.row for run in runs), *absent]})
    for entry in entries:
        paths = [table["path"] for table in entry["tables"]]
        members = [Made(path, "projection", *objects.add([files[path]]), "", entry["mapping"]) for path in paths]
        node(entry["mapping"], {ports.MEMBERS: members})
        inputs[f"{entry['mapping']}/{ports.DICTIONARY_ENTRY.name}"] = objects.put(json.dumps(entry).encode())
    stage.run(task := Task(objects, inputs))
    return Task(objects, {f"catalogue/{port}": digest for port, digest in task.outputs.items()})


def catalogue(*arguments, **options):
    """Its files' text, by name."""
    done = run_stage(*arguments, **options)
    return {Path(row.path).name: done.objects.read(row.digest).decode() for row in done.rows(ports.MEMBERS)}
