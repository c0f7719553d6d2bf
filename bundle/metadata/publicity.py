"""The check before evidence is made public: `--publish` must name every non-public class that the bundle ships."""

from __future__ import annotations

from collections.abc import Collection

from evibag.bundle.codes import Code
from evibag.bundle.metadata.classes import CLASSES, PUBLIC
from evibag.bundle.metadata.envelope import Envelope
from evibag.cas.base.errors import CasCode, shown


def check_classes(names: Collection[str]) -> None:
    """Raise a usage error if any name is not a class."""
    if unknown := set(names) - set(CLASSES):
        raise CasCode.USAGE(f"{shown(min(unknown))} is not a class.", f"Choose from: {', '.join(CLASSES)}.")


def require_publishable(envelope: Envelope, publish: Collection[str], what: str) -> None:
    """Raise `publish.undecided` unless `publish` names each non-public class that ships. `what` names the action."""
    check_classes(publish)
    # Format 1 has no classes, so it may ship any.
    shipped = [total.name for total in envelope.classes if total.files] if envelope.profile.classes else CLASSES
    unnamed = [name for name in shipped if name != PUBLIC and name not in publish]
    if unnamed and not envelope.profile.classes:
        raise Code.PUBLISH_UNDECIDED(
            f"{what} would make public a bundle of format 1, which does not say who may see its files.",
            "`evibag export BUNDLE TRUST -o NEW` gives each file a class.",
        )
    if unnamed:
        counts = ", ".join(f"{total.name} ({total.files:,})" for total in envelope.classes if total.name in unnamed)
        raise Code.PUBLISH_UNDECIDED(
            f"{what} would publish files of these classes: {counts}.",
            f"To publish them, add {' '.join(f'--publish {name}' for name in unnamed)}. "
            "Otherwise make an edition without them, with --omit CLASS.",
        )
