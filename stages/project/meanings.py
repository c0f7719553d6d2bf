"""What each field of a document means, in one line of ASCII.

RAES's schemas describe models and list values, and describe no field. So a meaning is our words for the field, or
else its name with the description of its model, and then the values that RAES allows if they are few.
"""

from __future__ import annotations

import json
import pkgutil
from functools import cache

from evibag.stages.project.fields import FIELDS

_OURS = json.loads(pkgutil.get_data("evibag.stages.project", "data/meanings.json") or b"")
_MOST_VALUES = 9


@cache
def meaning_of(structure: str, name: str) -> str:
    words = _OURS["fields"].get(f"{structure}.{name}") or _OURS["fields"].get(name)
    about = FIELDS["about"].get(structure) or _OURS["about"][structure]
    meaning: str = (words or f"The {name.replace('_', ' ')} in: {{about}}").format(about=about)
    values = FIELDS["values"].get(structure, {}).get(name, ())
    if not 0 < len(values) <= _MOST_VALUES:
        return meaning
    return f"{meaning} RAES allows: {', '.join(values)}."
