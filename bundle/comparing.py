"""`diff`: how two bundles or studies differ."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from evibag.bundle.metadata.classes import ClassTotal
from evibag.bundle.metadata.envelope import Envelope
from evibag.bundle.metadata.rows import REPEATED, Member, RunRow
from evibag.bundle.reader.bundle import Bundle
from evibag.bundle.reader.opening import open_bundle
from evibag.bundle.report.words import account_in_words
from evibag.bundle.trust import dsse
from evibag.bundle.trust.rules import INTEGRITY_ONLY, Trust
from evibag.cas.base.arguments import StrPath, path_or_url
from evibag.cas.base.digest import Digest
from evibag.cas.base.errors import EvibagError, shown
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
    """By the key ID that each signature claims. Only those of trusted keys have been checked."""
    source: Mapping[str, tuple[str | None, str | None]]
    format: Mapping[str, tuple[str | None, str | None]]
    """`profile`, and the revision of evibag's `rules`."""
    classes: Mapping[str, tuple[ClassTotal | None, ClassTotal | None]]
    runs: Mapping[str, tuple[RunRow | None, RunRow | None]]
    """Of studies, by the label in the second, else by that in the first. Runs are matched by seal before label."""
    authenticated: bool
    """True if both satisfied a key or a pin."""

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


_RUN_IDENTITIES: tuple[Callable[[RunRow], Hashable], ...] = (
    lambda run: run.seal and run.state != REPEATED and (run.seal, run.label),
    lambda run: run.state != REPEATED and run.seal,
    lambda run: run.label,
)
"""What makes two rows the same run, surest first. A repeated row has the seal of another row, so it goes by label."""


def _without_history(run: RunRow) -> RunRow:
    """Clear the fields that differ between versions or formats of a study even for a run that has not changed."""
    return replace(run, names=(), shipped=None, was=())


def compare_runs(one: Iterable[RunRow], other: Iterable[RunRow]) -> dict[str, tuple[RunRow | None, RunRow | None]]:
    """Match two studies' runs, and return the pairs that differ, by label."""
    unmatched = {run.label: run for run in one}
    second = {run.label: run for run in other}
    first: dict[str, RunRow] = {}
    for identity in _RUN_IDENTITIES:
        candidates = {key: run for run in unmatched.values() if (key := identity(run))}
        for label, run in second.items():
            if label not in first and identity(run) in candidates:
                first[label] = unmatched.pop(candidates.pop(identity(run)).label)
    for label, run in unmatched.items():
        while label in first or label in second:  # Another run has taken its label.
            label += " (in A)"
        first[label] = run
    return {
        label: (a, b)
        for label, (a, b) in differing(first, second).items()
        if not (a and b and _without_history(a) == _without_history(b))
    }


def _signatures(bundle: Bundle, trust: Trust) -> dict[str, bool]:
    """Return the key ID that each signature claims, and each trusted key that signed.

    A signature is named by its first bytes if its ID is no fingerprint, or is that of a trusted key that did not sign.
    """
    claimed = dsse.parse_attestation(bundle.attestation).signatures if bundle.attestation else ()
    false = {key.fingerprint for key in trust.keys}.difference(bundle.verified.signers)
    names = [
        keyid if re.fullmatch("SHA256:[A-Za-z0-9+/]{43}", keyid) and keyid not in false else f"unnamed {sig[:8].hex()}"
        for keyid, sig in claimed
    ]
    return dict.fromkeys([*names, *bundle.verified.signers], True)


def _source(envelope: Envelope) -> dict[str, str]:
    account = envelope.account
    sealed = {} if envelope.runs else {"claim": account_in_words(account), "seal": account.origin[0]}
    return sealed | {"withheld": envelope.withheld}


def _format(envelope: Envelope) -> dict[str, str]:
    return {"profile": envelope.profile.name} | ({} if envelope.rules is None else {"rules": str(envelope.rules)})


def _open(bundle: StrPath, trust: Trust, progress: Progress) -> Bundle:
    """Verify and open one of the two bundles. An error says which."""
    bundle = path_or_url(bundle)
    try:
        return open_bundle(bundle, trust, progress=progress)
    except EvibagError as error:
        raise (error if shown(bundle) in error.message else error.about(shown(bundle))) from None


def diff(first: StrPath, second: StrPath, trust: Trust | None = None, *, progress: Progress = silent) -> Difference:
    """Compare the bundles or studies at `first` and `second`.

        added = evibag.diff("run.tar", "with-tables.tar").members.added

    Both must satisfy `trust`. Without it they are checked for integrity, and not authenticated.

    Returns a `Difference`. Raises `EvibagError` if either is damaged, is no bundle, or does not satisfy `trust`.
    """
    trust = trust or INTEGRITY_ONLY
    with _open(first, trust, progress) as a, _open(second, trust, progress) as b:
        envelopes = (a.envelope, b.envelope)
        return Difference(
            (a.root, b.root),
            compare_members(a.members(), b.members()),
            differing(*(dict.fromkeys(envelope.projections, True) for envelope in envelopes)),
            differing(*({row.code: row.count for row in envelope.limitations} for envelope in envelopes)),
            differing(*(envelope.libraries for envelope in envelopes)),
            differing(_signatures(a, trust), _signatures(b, trust)),
            differing(*map(_source, envelopes)),
            differing(*map(_format, envelopes)),
            differing(*({total.name: total for total in envelope.classes} for envelope in envelopes)),
            compare_runs(a.runs(), b.runs()),
            not trust.unauthenticated,
        )
