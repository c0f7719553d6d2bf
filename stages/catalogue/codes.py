"""The diagnostic about the files that the catalogue is made from."""

from evibag.cas.base.errors import Codes, Exit


class CatalogueCode(Codes):
    INVALID = (
        "catalogue.invalid",
        Exit.USAGE,
        "Correct each, and try again. docs/catalogue.md lists the fields and has an example.",
    )
