"""The files that the catalogue writes, and those that it reads, which can be checked before any run is exported."""

from __future__ import annotations

from collections.abc import Mapping

from evibag.stages.catalogue.citation import CITATION, examine_citation
from evibag.stages.catalogue.problems import refuse
from evibag.stages.catalogue.rai import RAI, examine_rai

MAPPING = "catalogue@1"

CARD, CROISSANT, CRATE, ZENODO = "README.md", "croissant.json", "ro-crate-metadata.json", "zenodo.json"
FILE_NAMES = (CARD, CROISSANT, CRATE, ZENODO)
"""They lie beside the added files in a deposit, so no added file may have one of these names."""

_READERS = {CITATION: examine_citation, RAI: examine_rai}
READ_NAMES = tuple(_READERS)


def check_about(files: Mapping[str, bytes]) -> None:
    """Name every missing or wrong field of CITATION.cff and rai.json, whichever of them are in `files`."""
    refuse(*(examine(files[name])[1] for name, examine in _READERS.items() if name in files))
