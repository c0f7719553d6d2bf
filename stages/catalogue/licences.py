"""SPDX licence identifiers, and Hugging Face's names for them.

The list is checked in, so that no library's release decides which licences are known or how they are spelt.
"""

from __future__ import annotations

import pkgutil
from functools import cache

_SAME_ON_THE_HUB = """
    afl-3.0 agpl-3.0 apache-2.0 artistic-2.0 bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 cc-by-2.0
    cc-by-2.5 cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0
    cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0
    cdla-permissive-1.0 cdla-permissive-2.0 cdla-sharing-1.0 ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 gpl-2.0
    gpl-3.0 isc lgpl-2.1 lgpl-3.0 lppl-1.3c mit mpl-2.0 ms-pl ncsa ofl-1.1 osl-3.0 postgresql unlicense wtfpl zlib
"""
_ON_THE_HUB = {name: name for name in _SAME_ON_THE_HUB.split()} | {
    "c-uda-1.0": "c-uda",
    "lgpllr": "lgpl-lr",
    "odbl-1.0": "odbl",
    "odc-by-1.0": "odc-by",
    "pddl-1.0": "pddl",
}


@cache
def spdx_identifiers() -> dict[str, str]:
    """Each identifier, by its lower case."""
    listed = pkgutil.get_data("evibag.stages.catalogue", "data/licences.spdx.txt") or b""
    return {name.lower(): name for name in listed.decode().split()}


def spdx_url(identifier: str) -> str:
    return f"https://spdx.org/licenses/{identifier}.html"


def hub_name(identifier: str) -> str | None:
    return _ON_THE_HUB.get(identifier.lower().removesuffix("-only").removesuffix("-or-later"))
