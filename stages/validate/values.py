"""The value of each sealed document, flawed or not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json
from evibag.stages.values.sealed import Sealed, SealedDocument, parse_again


def with_values(sealed: Sealed, documents: Iterable[SealedDocument]) -> Iterator[tuple[SealedDocument, Json]]:
    flawed, whole = None, None
    for document in documents:
        if document.text is not None:
            yield document, parse_again(document.text, None)
            continue
        if flawed is not document.file:
            flawed, whole = document.file, strict_json.parse_lenient(sealed.read(document.file))
        value: Json = whole
        yield document, value if document.position is None else value[document.position]
