"""What a new study takes from earlier ones: from each source study, and from the version that it follows."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from evibag.bundle import paths
from evibag.bundle.metadata.classes import UNDECLARED, WITHHELD, Ground, is_stricter, strictest_class
from evibag.bundle.metadata.history import former, yielded_label
from evibag.bundle.metadata.rows import INCLUDED, LimitationRow, Member, RunRow
from evibag.bundle.reader.bundle import Bundle
from evibag.cas.base.digest import Digest, digest_of
from evibag.cas.base.errors import CasCode, shown
from evibag.sources.matching import ABSENT, Sighting
from evibag.stages.verify_seal.classes.across_runs import Survey


def _identity(study: Bundle, row: RunRow) -> tuple[Digest, ...]:
    """A digest for a row that is not included, by which it is known as one run under any label, even with no seal."""
    return () if row.root else (digest_of(f"{study.root} {row.label}".encode()),)


def rows_of_source(study: Bundle, prefix: str = "", *, keep_history: bool = True) -> Iterator[Sighting]:
    """Yield a source study's rows. An included run's row keeps only its names and history: its export adds the rest."""
    yielded = set(map(yielded_label, study.runs()))
    for row in study.runs():
        digests = _identity(study, row)
        if row.root:
            row = RunRow(row.label, ABSENT, row.run_id, seal=row.seal, names=row.names, was=row.was)
        # Entries of one list never match by name. So colliding studies share a list, which keeps their runs apart.
        source = "merged" if prefix else study.root
        sighting = Sighting(row if keep_history else replace(row, was=()), source, digests)
        if prefix and sighting.is_placed:
            # A rerun goes on counting as one with the withdrawn run whose label it once took.
            names = (*row.names, row.label, *(prefix + name for name in row.names if name in yielded))
            renamed = replace(sighting.row, label=prefix + row.label, names=names)
            sighting = sighting._replace(row=renamed)
        yield sighting


def rows_of_previous(old: Bundle) -> Iterator[Sighting]:
    """Yield the previous version's rows, each with itself as its `was`. An included run is absent until it is found."""
    for row in old.rows_to_follow():
        state = ABSENT if row.state == INCLUDED else row.state
        carried = replace(row, state=state, root=None, shipped=None, was=(former(row),))
        yield Sighting(carried, "previous version", _identity(old, row))


def colliding(studies: Sequence[Bundle], withdrawn: Container[Digest]) -> set[Bundle]:
    """Return the studies that give a label to one run, when another gives it to a run with another seal."""
    by_label: dict[str, dict[Bundle, Digest]] = {}
    for study in studies if len(studies) > 1 else ():
        for row in study.runs():
            if row.seal and row.seal not in withdrawn:
                by_label.setdefault(row.label, {})[study] = row.seal
    return {study for seals in by_label.values() if len(set(seals.values())) > 1 for study in seals}


def about_files(
    studies: Iterable[Bundle], replaced: Container[str] = (), drop: Collection[str] = ()
) -> dict[str, bytes]:
    """Read the files that were added to these studies, but for those to `drop` and those `replaced` (in lower case)."""
    members = [
        (member.path.rpartition("/")[2], study, member)
        for study in studies
        for member in study.verified.deposited
        if member.role == paths.ABOUT
    ]
    names = {name.lower(): name for name, _, _ in members}
    for name in drop:
        if name.lower() not in names:
            raise CasCode.USAGE(
                f"--drop {shown(name)}: no source study has an added file of that name.",
                f"They have {', '.join(sorted(names.values())) or 'none'}.",
            )
    files: dict[str, bytes] = {}
    dropped = set(map(str.lower, drop))
    for name, study, member in members:
        if name.lower() not in replaced and name.lower() not in dropped:
            data = study.read(member.path)
            if files.setdefault(names[name.lower()], data) != data:
                raise CasCode.USAGE(
                    f"Two studies among the sources hold different files named {name}.",
                    f"Give the one for the new study with --add {name}, or leave both out with --drop {name}.",
                )
    return files


def _strict_classes(study: Bundle, label: str) -> tuple[dict[str, str], list[Digest]]:
    """Return a run's own classes above `undeclared`, by digest, and the files that it withholds due to another run."""
    own, carried = dict[str, str](), []
    with study.run(label) as run:
        files: list[Member | LimitationRow] = [*(member for member, _ in run.inventory.scan('"class"')), *run.omitted()]
    for file in files:
        if file.digest and file.ground == Ground.ANOTHER_RUN:
            carried.append(file.digest)
        elif file.digest and file.size and file.file_class and is_stricter(file.file_class, UNDECLARED):
            own[file.digest] = file.file_class
    return own, carried


def surveys_of(study: Bundle, withdrawn: Container[Digest], unchanged: Container[Digest]) -> list[Survey]:
    """Return the file classes that an earlier study imposes on the new one, besides those of the runs taken from it.

    They come from its runs whose seal is now in `withdrawn`, and from each file that it withheld because of another
    run. A run whose root is in `unchanged` has already been surveyed from that same bundle, and need not be read.
    """
    rows = [row for row in study.runs() if row.root]
    classes = _strictest(_strict_classes(study, row.label)[0] for row in rows if row.seal in withdrawn)
    carried = set[Digest]()
    if any(total.name == WITHHELD for total in study.envelope.classes):
        for row in rows:
            carried.update(() if row.root in unchanged else _strict_classes(study, row.label)[1])
    if carried:  # Also keep each such file's class from the run that caused the withholding, if that is in the study.
        every = (_strict_classes(study, row.label)[0] for row in rows)
        classes = _strictest(chain([classes], ({key: own[key] for key in own if key in carried} for own in every)))
    surveys = [Survey(classes, study=study.root), Survey({}, carried=sorted(carried), study=study.root)]
    return surveys if classes or carried else []


def _strictest(each_runs: Iterable[Mapping[str, str]]) -> dict[str, str]:
    classes: dict[str, str] = {}
    for own in each_runs:
        classes |= {digest: strictest_class((name, classes.get(digest, name))) for digest, name in own.items()}
    return classes
