"""`diff`: how two bundles or studies differ."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.rows import Member, RunRow
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.report.words import account_in_words
from evibag.bundle.trust import dsse
from evibag.bundle.trust.rules import INTEGRITY_ONLY
from evibag.cas.base.arguments import StrPath
from evibag.cas.base.digest import Digest
from evibag.cas.base.streams import Progress, silent

Value = TypeVar("Value")


@dataclass(frozen=True)
class MemberChanges:
    """The paths of the members that differ from the first bundle to the second."""

    removed: list[str]
    added: list[str]
    changed: list[str]
    relabelled: list[str]
    """The same bytes, with another inventory row."""


@dataclass(frozen=True)
class Difference:
    """What `diff` found. Each mapping holds only what differs, as a pair: in the first bundle, and in the second."""

    roots: tuple[Digest, Digest]
    members: MemberChanges
    projections: Mapping[str, tuple[bool | None, bool | None]]
    limitations: Mapping[str, tuple[int | None, int | None]]
    libraries: Mapping[str, tuple[str | None, str | None]]
    signatures: Mapping[str, tuple[bool | None, bool | None]]
    """By the key ID that each signature claims. None of them has been checked."""
    source: Mapping[str, tuple[str | None, str | None]]
    format: Mapping[str, tuple[str | None, str | None]]
    """`profile`, and the revision of evibag's `rules`."""
    classes: Mapping[str, tuple[ClassTotal | None, ClassTotal | None]]
    runs: Mapping[str, tuple[RunRow | None, RunRow | None]]
    """Of studies, by label."""

    @property
    def identical(self) -> bool:
        """True if the roots are equal and the same keys claim to have signed both."""
        return self.roots[0] == self.roots[1] and not self.signatures


def differing(one: Mapping[str, Value], other: Mapping[str, Value]) -> dict[str, tuple[Value | None, Value | None]]:
    """Return the pair of values for each key at which two mappings differ. An absent value is None."""
    return {
        name: (one.get(name), other.get(name)) for name in sorted({*one, *other}) if one.get(name) != other.get(name)
    }


def compare_members(one: Iterable[Member], other: Iterable[Member]) -> MemberChanges:
    """Compare two inventories, path by path."""
    changes = MemberChanges([], [], [], [])
    for path, (old, new) in differing(
        {member.path: member for member in one}, {member.path: member for member in other}
    ).items():
        if old is None:
            changes.added.append(path)
        elif new is None:
            changes.removed.append(path)
        elif old.digest == new.digest:
            changes.relabelled.append(path)
        else:
            changes.changed.append(path)
    return changes


def _signatures(bundle: Bundle) -> dict[str, bool]:
    """Return the key ID that each signature claims. One that is no fingerprint is named by its first bytes."""
    claimed = dsse.parse_attestation(bundle.attestation).signatures if bundle.attestation else ()
    return {
        keyid if re.fullmatch("SHA256:[A-Za-z0-9+/]{43}", keyid) else f"unnamed {sig[:8].hex()}": True
        for keyid, sig in claimed
    }


def _source(envelope: Envelope) -> dict[str, str]:
    account = envelope.account
    sealed = {} if envelope.runs else {"claim": account_in_words(account), "seal": account.origin[0]}
    return sealed | {"withheld": envelope.withheld}


def _format(envelope: Envelope) -> dict[str, str]:
    return {"profile": envelope.profile.name} | ({} if envelope.rules is None else {"rules": str(envelope.rules)})


def diff(first: StrPath, second: StrPath, *, progress: Progress = silent) -> Difference:
    """Compare the bundles or studies at `first` and `second`. Each is checked for integrity, and not authenticated.

        added = evibag.diff("run.tar", "with-tables.tar").members.added

    Returns a `Difference`. Raises `EvibagError` if either is damaged or is no bundle.
    """
    with (
        open_bundle(first, INTEGRITY_ONLY, progress=progress) as a,
        open_bundle(second, INTEGRITY_ONLY, progress=progress) as b,
    ):
        envelopes = (a.envelope, b.envelope)
        return Difference(
            (a.root, b.root),
            compare_members(a.members(), b.members()),
            differing(*(dict.fromkeys(envelope.projections, True) for envelope in envelopes)),
            differing(*({row.code: row.count for row in envelope.limitations} for envelope in envelopes)),
            differing(*(envelope.libraries for envelope in envelopes)),
            differing(_signatures(a), _signatures(b)),
            differing(*map(_source, envelopes)),
            differing(*map(_format, envelopes)),
            differing(*({total.name: total for total in envelope.classes} for envelope in envelopes)),
            differing(*({run.label: run for run in bundle.runs()} for bundle in (a, b))),
        )
