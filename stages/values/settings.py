"""What a graph may ask of each stage. A stage's key covers its settings."""

from __future__ import annotations

from evibag.cas.base.digest import Digest
from evibag.stages.values.rows import Row


class Choices(Row):
    """What to leave out of a run. The root holds what was left out, and nothing of how that was asked for."""

    withheld: str | None = None
    omit: tuple[str, ...] = ()
    """Classes other than `withheld`."""
    omit_paths: tuple[str, ...] = ()
    omit_digests: tuple[Digest, ...] = ()
    """What another edition left out, to rebuild it, or what a glob matched in another run of the study."""
    withheld_elsewhere: tuple[Digest, ...] = ()
    """The files that are withheld because of another run of the study. It is no choice of the operator's."""
    shared: bool = False
    """They are made for many runs, so a glob need not match in this one."""


class Surveying(Row):
    algorithms: tuple[str, ...] = ()
    """The checksum algorithms under which another run knows content that it does not hold."""
    omit_paths: tuple[str, ...] = ()


class Recorded(Row):
    """What the bundle is to record. To rebuild one, these are its own releases and not the installed ones."""

    libraries: dict[str, str]
    rules: int = 0
    optional: bool = False
    """True for a projection that was not asked for. It gives no output at all if it has no source."""


class Encoding(Row):
    compress: str
