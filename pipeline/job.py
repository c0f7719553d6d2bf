"""One export, as a value that can be sent to a worker. It holds no private key."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cas.digest import Digest, hex_of
from cas.errors import CasCode, shown
from stages.bundle.limitations import BY_CODE
from stages.bundle.mappings import MappingVersion, select
from stages.bundle.trust import StrPath, Trust


def _one_of(value: str | None, choices: tuple[str, ...], what: str) -> None:
    if value is not None and value not in choices:
        raise CasCode.USAGE(f"{shown(value)} is not {what}.", f"Choose from: {', '.join(choices)}.")


def _listed(values: str | Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


@dataclass(frozen=True)
class Options:
    """What is asked of an export, apart from its source, its output and its trust input."""

    projections: tuple[MappingVersion, ...] = ()
    withheld: str | None = None
    compress: str = "none"
    strict: bool = False
    allow: frozenset[str] = frozenset()
    recheck: bool = False
    attestation: Path | None = None
    store: StrPath | None = None

    @classmethod
    def of(
        cls,
        projections: str | Iterable[str] = (),
        withheld: str | None = None,
        compress: str = "none",
        strict: bool = False,
        allow: str | Iterable[str] = (),
        recheck: bool = False,
        attestation: StrPath | None = None,
        store: StrPath | None = None,
    ) -> Options:
        allowed = frozenset(code.strip().lower() for codes in _listed(allow) for code in codes.split(","))
        _one_of(withheld, ("include", "omit"), "a choice for withheld content")
        _one_of(compress, ("none", "zstd"), "a compression")
        for code in sorted(allowed):
            _one_of(code, tuple(BY_CODE), "a limitation's code")
        if allowed and not strict:
            raise CasCode.USAGE("--allow has a meaning only with --strict.")
        given = None if attestation is None else Path(attestation)
        return cls(select(_listed(projections)), withheld, compress, strict, allowed, recheck, given, store)


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    into_folder: bool
    trust: Trust
    options: Options
    tidy: bool = True
    """False where a batch has already cleared the output folder's litter."""

    def destination(self, root: Digest) -> Path:
        """In a folder, a bundle is named by its root, so two runs that share an ID cannot collide."""
        if not self.into_folder:
            return self.output
        return self.output / f"evidence-{hex_of(root)[:32]}.tar{'.zst' * (self.options.compress == 'zstd')}"
