"""Writing README.md, the Hugging Face dataset card: what the data is, and how to verify, load and cite it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from evibag.bundle.metadata.classes import UNDECLARED, WITHHELD
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.metadata.rows import INCLUDED
from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue.about import Author, Citation, Work
from evibag.stages.catalogue.deposit import ARCHIVE, ARCHIVE_MEANING, CARD, Deposit, Table
from evibag.stages.catalogue.identifiers import hub_name, spdx_url
from evibag.stages.catalogue.markup import bibtex, json_text, markdown, present

_CLASS_MEANINGS = {
    WITHHELD: "Kept from the participants, or not shown to be harmless.",
    UNDECLARED: "No document says who may see it.",
}
_VERIFY = """Install evibag, and get the publisher's public key or the study's root from somewhere other than this
folder. Save the key here as `publisher.pub`, or put the root in place of `ROOT`. Then, in this folder, run one of:

```sh
evibag verify . --trust publisher.pub
evibag verify . --pin ROOT
```

That checks every run against its seal, and the deposit's files against the study. It needs no network."""
# The example names a file because `datasets` refuses the path ".", and caches a folder's configs by the folder's name,
# so that another version of the deposit would load this one's rows.
_LOAD = """Each table is one Parquet file, which DuckDB, pandas, Polars and Spark read as it is. In this folder:

```python
from datasets import load_dataset

rows = load_dataset("parquet", data_files="{name}", split="train")
```

On the Hugging Face Hub, each table that has rows is a config.
`train` is only the usual name for a whole table: nothing is split.
Runs may share an ID, so join tables on `label`. `data/dictionary.json` in the study describes every column."""


def _licence_fields(citation: Citation) -> dict[str, Json]:
    """Return the front matter's licence keys. A licence that the Hub does not list is `other`, with a link."""
    if not citation.licence_links:
        return {}
    names = list(dict.fromkeys(hub_name(name) or "other" for name in citation.licences)) or ["other"]
    fields: dict[str, Json] = {"license": names[0] if len(names) == 1 else names}
    if unlisted := [name for name in citation.licences if not hub_name(name)]:
        return fields | {
            "license_name": unlisted[0].lower().replace("+", "-or-later"),
            "license_link": spdx_url(unlisted[0]),
        }
    if not citation.licences:
        return fields | {"license_name": "other", "license_link": citation.licence_url}
    return fields


def _loadable(deposit: Deposit) -> list[Table]:
    """Return the tables that have rows, since `datasets` fails on an empty one. The default config comes first."""
    return sorted((table for table in deposit.tables if table.rows), key=lambda table: table.name != "study_runs")


def _front_matter(deposit: Deposit) -> str:
    citation, tables = deposit.citation, _loadable(deposit)
    fields = {"pretty_name": citation.work.title, **_licence_fields(citation), "tags": citation.keywords}
    lines = [f"{key}: {json_text(value)}" for key, value in present(fields).items()]
    lines.append("configs:" if tables else "viewer: false")
    for table in tables:
        lines.append(f"- config_name: {json_text(table.name)}")
        if table is tables[0]:
            lines.append("  default: true")
        lines += ["  data_files:", '  - split: "train"', f"    path: {json_text(table.file.name)}"]
    return "\n".join(["---", *lines, "---"])


def _markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str | int]]) -> str:
    cells = ([f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *cells))


def _link(text: str, url: str | None) -> str:
    return f"[{markdown(text)}]({url.replace('&', '&amp;')})" if url else markdown(text)


def _author_link(author: Author) -> str:
    name = _link(author.name, author.orcid_url or author.website)
    return f"{name} ({markdown(author.affiliation)})" if author.affiliation else name


def _title_section(deposit: Deposit) -> Iterator[str]:
    citation, work = deposit.citation, deposit.citation.work
    yield f"# {markdown(work.title)}"
    yield markdown(deposit.description)
    facts = {
        "Authors": "; ".join(map(_author_link, work.authors)),
        "Released": citation.released,
        "Version": work.version and markdown(work.version),
        "Licence": " or ".join(_link(name, url) for url, name in citation.licence_links.items()),
        "DOI": work.doi and _link(work.doi, work.link),
        "Home": work.url and _link(work.url, work.url),
        "Code": citation.code and _link(citation.code, citation.code),
    }
    yield "\n".join(f"- **{name}:** {value}" for name, value in facts.items() if value)


def _runs_section(deposit: Deposit) -> Iterator[str]:
    yield "## Runs"
    yield "The state says whether a run's evidence is here. The status and outcome are the run's own words."
    counts = [(state, status or "", outcome or "", runs) for (state, status, outcome), runs in deposit.runs.items()]
    counts.sort(key=lambda row: (row[0] != INCLUDED, row[:3]))
    rows = ((state, markdown(status), markdown(outcome), runs) for state, status, outcome, runs in counts)
    yield _markdown_table(("State", "Status", "Outcome", "Runs"), rows)
    if deposit.limitations:
        meanings = {limitation.code: limitation.meaning for limitation in Limitation}
        yield "The runs' bundles disclose these limitations, each with its place."
        codes = sorted(deposit.limitations.items())
        disclosed = ((f"`{code}`", runs, markdown(meanings.get(code, ""))) for code, runs in codes)
        yield _markdown_table(("Limitation", "Runs", "Meaning"), disclosed)


def _history_section(deposit: Deposit) -> Iterator[str]:
    if deposit.previous or deposit.events:
        yield "## History"
    if deposit.previous:
        yield (
            "This version follows these, newest first. With the first of them at hand, "
            "`evibag verify` with `--follows PREVIOUS` proves what changed, and that no run was dropped."
        )
        yield "\n".join(f"- `{root}`" for root in deposit.previous)
    if deposit.events:
        rows = ((markdown(event.label), event.kind, markdown(event.detail.strip())) for event in deposit.events)
        yield _markdown_table(("Run", "What happened", "Reason or detail"), rows)


def _contents_section(deposit: Deposit) -> Iterator[str]:
    if deposit.tables:
        yield "## Tables"
        tables = ((_link(table.name, table.file.url), table.rows, table.meaning) for table in deposit.tables)
        yield _markdown_table(("Table", "Rows", "A row for"), tables)
    yield "## What ships"
    yield "Each run's documents and seal always ship. Every other file has a class, which says who may see it."
    if deposit.classes:
        declared = "A run's document gives it this sensitivity."
        totals = (
            (total.name, total.files, total.size, total.omitted, _CLASS_MEANINGS.get(total.name, declared))
            for total in deposit.classes
        )
        yield _markdown_table(("Class", "Files", "Bytes", "Files left out", "Meaning"), totals)
        yield "A file that was left out is disclosed by its digest and size."
    else:
        yield "These runs have no such file."
    files = [
        (_link(ARCHIVE, ARCHIVE), ARCHIVE_MEANING),
        *((_link(file.name, file.url), "Added by the authors.") for file in deposit.about),
    ]
    if others := [_link(name, name) for name in deposit.written if name != CARD]:
        files.append((", ".join(others), "This description, for catalogues."))
    yield _markdown_table(("File", "What it is"), files)


def _statements_section(deposit: Deposit) -> Iterator[str]:
    if deposit.statements:
        yield "## The authors' statements"
    for statement in deposit.statements:
        yield f"### {statement.heading}"
        yield from map(markdown, statement.texts)


def _reference(work: Work) -> str:
    authors = ", ".join(author.name for author in work.authors)
    parts = (f"{authors} ({work.year})" if work.year else authors, work.title, work.venue)
    text = markdown(" ".join(part if part[-1] in ".?!" else f"{part}." for part in parts if part))
    return f"{text} {_link(work.link, work.link)}" if work.link else text


def _cite_section(citation: Citation) -> Iterator[str]:
    yield "## Cite"
    yield markdown(citation.message)
    if citation.preferred:
        yield f"The authors prefer: {_reference(citation.preferred)}"
        yield "For the data itself:"
    yield f"```bibtex\n{bibtex(citation.work)}\n```"


def card(deposit: Deposit) -> str:
    """Return the dataset card: YAML front matter, and then Markdown."""
    blocks = [
        _front_matter(deposit),
        *_title_section(deposit),
        *_runs_section(deposit),
        *_history_section(deposit),
        *_contents_section(deposit),
        "## Verify",
        _VERIFY,
    ]
    if tables := _loadable(deposit):
        blocks += ["## Load", _LOAD.format(name=tables[0].file.name)]
    return "\n\n".join([*blocks, *_statements_section(deposit), *_cite_section(deposit.citation)])
