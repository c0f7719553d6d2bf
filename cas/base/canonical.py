"""The one way in which evibag writes JSON that is hashed or signed."""

import json

from evibag.cas.base.strict_json import Json

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def canonical_json(value: Json) -> bytes:
    """RFC 8785, for a value whose keys are ASCII and whose numbers are safe integers, as all our metadata is."""
    return _ENCODER.encode(value).encode()
