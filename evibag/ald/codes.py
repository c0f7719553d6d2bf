"""The diagnostics about ALD bundles."""

from evibag.cas.base.errors import Codes, Exit


class AldCode(Codes):
    NOT_A_BUNDLE = "ald.not-a-bundle", Exit.REFUSED, "Give the JSON file that the app or `evibag ald pack` wrote."
    VERSION = "ald.version", Exit.REFUSED, "Upgrade evibag, or export the bundle as version 1 or 2."
    MALFORMED = "ald.malformed", Exit.REFUSED, "Correct what the message names, or export it from the app again."
    DAMAGED = "ald.damaged", Exit.REFUSED, "Download or export it again, and do not use this copy."
    MEMBERS = "ald.members", Exit.REFUSED, "Use everything that the run produced, and nothing else."
    UNBOUND = "ald.unbound", Exit.REFUSED, "Use the network, track, receipt and analysis archive of one run."
    NOT_PORTABLE = "ald.not-portable", Exit.REFUSED, "Keep the app's own bundle: evibag can verify, unpack and save it."
