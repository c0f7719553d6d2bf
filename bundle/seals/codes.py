"""The diagnostics about a producer's own lists."""

from evibag.cas.base.errors import Codes, Exit


class SealCode(Codes):
    UNKNOWN_FORM = (
        "seal.unknown-form",
        Exit.REFUSED,
        "Upgrade evibag. Or, in a copy of the run, give the file another name and use `evibag seal --all`.",
    )
    CONTRADICTED = (
        "seal.contradicted",
        Exit.REFUSED,
        "Restore the files from a good copy: evibag vouches for nothing that its producer's own list contradicts.",
    )
