"""`bundle.json`, whose SHA-256 is the bundle's root."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

import rfc8785

from cas import strict_json
from cas.digest import Digest
from cas.strict_json import Json
from stages.bundle import limits, packaging, paths
from stages.bundle.codes import Code
from stages.bundle.limitations import LimitationCount
from stages.bundle.mappings import MAPPINGS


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
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_json(cls, value: Json) -> Account:
        return cls(
            tuple(value["authenticated_by"]), tuple(value["signers"]), value.get("marker"), value.get("attestation")
        )


@dataclass(frozen=True)
class Envelope:
    account: Account
    run: Digest | None
    """The member that is the run's RAES record."""
    sealed_after_run: int
    withheld: str
    projections: tuple[str, ...]
    libraries: Mapping[str, str]
    limitations: tuple[LimitationCount, ...]
    members: int
    inventory: Digest
    inventory_size: int
    manifest: Digest

    def encode(self) -> bytes:
        run = {"run": self.run} if self.run else {}
        return rfc8785.dumps(
            {
                "profile": packaging.PROFILE,
                "limits": limits.PROFILE,
                "closure": {"withheld": self.withheld},
                "inventory": {"digest": self.inventory, "members": self.members, "size": self.inventory_size},
                "manifest": self.manifest,
                "libraries": [{"name": name, "version": version} for name, version in sorted(self.libraries.items())],
                "limitations": [vars(limitation) for limitation in self.limitations],
                "projections": self.projections,
                "source": self.account.as_json() | run | {"sealed_after_run": self.sealed_after_run},
            }
        )


def refuse_newer(data: bytes) -> None:
    """Refuse an envelope of a later profile as that, rather than as damage."""
    profile = re.search(rb'"profile":"(evibag\.bundle/v[1-9][0-9]{0,3})"', data)
    if profile and profile[1].decode() != packaging.PROFILE:
        raise Code.BUNDLE_NEWER(f"The bundle's format is {profile[1].decode()}; this reads {packaging.PROFILE}.")


def parse_envelope(data: bytes) -> Envelope:
    if not packaging.ENVELOPE.canonical.fullmatch(data.decode("latin-1")):
        raise Code.BUNDLE_MALFORMED(f"{paths.ENVELOPE} is not a canonical {packaging.PROFILE} envelope.")
    value = strict_json.parse(data)
    source, inventory = value["source"], value["inventory"]
    envelope = Envelope(
        account=Account.from_json(source),
        run=source.get("run"),
        sealed_after_run=source["sealed_after_run"],
        withheld=value["closure"]["withheld"],
        projections=tuple(value["projections"]),
        libraries={library["name"]: library["version"] for library in value["libraries"]},
        limitations=tuple(LimitationCount(**limitation) for limitation in value["limitations"]),
        members=inventory["members"],
        inventory=inventory["digest"],
        inventory_size=inventory["size"],
        manifest=value["manifest"],
    )
    for mapping in sorted(set(envelope.projections) - set(map(str, MAPPINGS))):
        raise Code.BUNDLE_NEWER(f"The bundle declares the mapping {mapping}, which this release does not know.")
    account = envelope.account
    attested = "attestation" in account.authenticated_by
    if (
        envelope.encode() != data
        or attested != bool(account.attestation)
        or attested != bool(account.signers)
        or not (account.marker or account.authenticated_by == ("attestation",))
    ):
        raise Code.BUNDLE_MALFORMED(f"{paths.ENVELOPE} contradicts itself.")
    limits.require(envelope.members, limits.MEMBERS, "The number of members")
    limits.require(envelope.inventory_size, limits.INVENTORY_BYTES, f"The size of {paths.INVENTORY}")
    limits.require(sum(row.count for row in envelope.limitations), limits.LIMITATION_ROWS, "The number of limitations")
    return envelope
