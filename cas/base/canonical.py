"""Canonical JSON (RFC 8785), in which evibag writes all JSON that is hashed or signed."""

import json

from evibag.cas.base.errors import requiring
from evibag.cas.base.strict_json import Json

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def canonical_document(value: Json) -> bytes:
    """Encode a single document, such as the envelope, whose digest is the root."""
    with requiring("rfc8785", "Writing a bundle"):
        import rfc8785  # Imported here, since verifying needs the standard library alone.
    return rfc8785.dumps(value)


def canonical_json(value: Json) -> bytes:
    """Encode a row, or a document that is thousands of rows, many times faster than `canonical_document`.

    The bytes are the same if the keys are ASCII and the numbers are safe integers, as in all of evibag's metadata.
    The dictionary and a run's attestation need it (benchmark rows: a study of 1,000 runs; `seal`).
    """
    return _ENCODER.encode(value).encode()
