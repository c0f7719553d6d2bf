"""The envelope, `bundle.json`, whose SHA-256 is the bundle's root."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from evibag.bundle import paths
from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import ClassTotal, withheld_choice
from evibag.bundle.metadata.limitations import LimitationCount, count_of
from evibag.bundle.metadata.mappings import MAPPINGS
from evibag.bundle.profiles import limits
from evibag.bundle.profiles.profile import ENVELOPE, Profile
from evibag.bundle.profiles.registry import READ
from evibag.cas.base import strict_json
from evibag.cas.base.canonical import canonical_document
from evibag.cas.base.digest import Digest
from evibag.cas.base.strict_json import Json

CATALOGUE = "catalogue@2"
CATALOGUES = frozenset({"catalogue@1", CATALOGUE})
"""Each version of the catalogue's mapping that a study may hold."""
"""The mapping of a study that has a CITATION.cff. It is not asked for by name."""


@dataclass(frozen=True)
class Account:
    """How a run's seal was authenticated. In a bundle, this is the exporter's claim."""

    authenticated_by: tuple[str, ...]
    signers: tuple[str, ...]
    marker: Digest | None
    attestation: Digest | None

    @property
    def origin(self) -> list[Digest]:
        """The digests that identify the run."""
        return [digest for digest in (self.marker, self.attestation) if digest]

    def as_json(self) -> dict[str, Json]:
        """The account's fields in the envelope's `source`."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_json(cls, value: Json) -> Account:
        """Read the account from an envelope's `source`."""
        return cls(
            tuple(value["authenticated_by"]), tuple(value["signers"]), value.get("marker"), value.get("attestation")
        )


class RunCount(NamedTuple):
    """How many runs a study expected, and how many it holds."""

    expected: int
    included: int


NO_ACCOUNT = Account((), (), None, None)


@dataclass(frozen=True, kw_only=True)
class Envelope:
    """The envelope of a run's bundle, or of a study, which has `runs` in place of an account.

    docs/format.md describes each field.
    """

    profile: Profile
    rules: int | None
    """None in format 1."""
    libraries: Mapping[str, str]
    projections: tuple[str, ...]
    limitations: tuple[LimitationCount, ...]
    classes: tuple[ClassTotal, ...]
    withheld: str
    """`include` if withheld content ships, `omit` if it was all left out, and `none` if the run has none."""
    members: int
    inventory: Digest
    inventory_size: int
    manifest: Digest
    account: Account = NO_ACCOUNT
    run: Digest | None = None
    """The member that is the run's RAES record."""
    sealed_after_run: int = 0
    runs: RunCount | None = None
    previous: tuple[Digest, ...] = ()
    """The roots of a study's earlier versions, newest first."""
    files_at: str | None = None
    """The URL of the folder where a study's deposit is published."""

    def encode(self) -> bytes:
        """The bytes of `bundle.json`, in RFC 8785 form."""
        if self.runs:
            subject: dict[str, Json] = {"runs": self.runs._asdict(), "previous": self.previous}
            if self.files_at:
                subject["files_at"] = self.files_at
        else:
            run = {"run": self.run} if self.run else {}
            subject = {"source": self.account.as_json() | run | {"sealed_after_run": self.sealed_after_run}}
        return canonical_document(
            {
                "profile": self.profile.name,
                "limits": self.profile.limits,
                "rules": self.rules,
                "libraries": [{"name": name, "version": version} for name, version in sorted(self.libraries.items())],
                "projections": self.projections,
                "limitations": [vars(limitation) for limitation in self.limitations],
                "classes": [total.as_json() for total in self.classes],
                "inventory": {"digest": self.inventory, "members": self.members, "size": self.inventory_size},
                "manifest": self.manifest,
                **subject,
            }
        )


def profile_of(data: bytes) -> Profile:
    """The profile that an envelope names. An unknown one is refused as too new, and not as damage."""
    named = re.search(rb'"profile":"(evibag\.[a-z]{1,16}/v[1-9][0-9]{0,3})"', data)
    if named is None:
        raise Code.BUNDLE_MALFORMED(f"{paths.ENVELOPE} names no format.")
    if (name := named[1].decode()) not in READ:
        raise Code.BUNDLE_NEWER(f"The bundle's format is {name}; this reads {', '.join(READ)}.")
    return READ[name]


def _consistent(account: Account) -> bool:
    attested = "attestation" in account.authenticated_by
    return attested == bool(account.attestation) == bool(account.signers) and bool(
        account.marker or account.authenticated_by == ("attestation",)
    )


def parse_envelope(data: bytes) -> Envelope:
    """Read `bundle.json`. Refuse one that is not canonical, breaks its schema or a limit, or contradicts itself."""
    profile = profile_of(data)
    if not profile.shape(ENVELOPE).fullmatch(data.decode("latin-1")):
        raise Code.BUNDLE_MALFORMED(f"{paths.ENVELOPE} is not a canonical {profile.name} envelope.")
    value = strict_json.parse(data)
    source, inventory = value.get("source", {}), value["inventory"]
    classes = tuple(ClassTotal(total.pop("class"), **total) for total in value.get("classes", ()))
    envelope = Envelope(
        profile=profile,
        rules=value.get("rules"),
        libraries={library["name"]: library["version"] for library in value["libraries"]},
        projections=tuple(value["projections"]),
        limitations=tuple(
            LimitationCount(**row) if "meaning" in row else count_of(**row) for row in value["limitations"]
        ),
        classes=classes,
        withheld=value["closure"]["withheld"] if "closure" in value else withheld_choice(classes),
        members=inventory["members"],
        inventory=inventory["digest"],
        inventory_size=inventory["size"],
        manifest=value["manifest"],
        account=Account.from_json(source) if source else NO_ACCOUNT,
        run=source.get("run"),
        sealed_after_run=source.get("sealed_after_run", 0),
        runs=RunCount(**value["runs"]) if "runs" in value else None,
        previous=tuple(value.get("previous", ())),
        files_at=value.get("files_at"),
    )
    if unknown := set(envelope.projections) - {*map(str, MAPPINGS), *CATALOGUES}:
        raise Code.BUNDLE_NEWER(f"The bundle declares the mapping {min(unknown)}, which this release does not know.")
    names = [library["name"] for library in value["libraries"]]
    if names != sorted(envelope.libraries) or (source and not _consistent(envelope.account)):
        raise Code.BUNDLE_MALFORMED(f"{paths.ENVELOPE} contradicts itself.")
    limits.require(envelope.members, limits.MEMBERS, "The number of members")
    limits.require(envelope.inventory_size, limits.INVENTORY_BYTES, f"The size of {paths.INVENTORY}")
    limits.require(sum(row.count for row in envelope.limitations), limits.LIMITATION_ROWS, "The number of limitations")
    return envelope
