"""Edits for `AldRun`, and the verdict on what they make."""

from evibag.ald.bundle import parse_bundle
from evibag.ald.decoding import READ
from evibag.cas.base.errors import EvibagError

GONE = object()


def put(path, value):
    """An edit that sets a place such as `report.history.0.mutation`, or with GONE removes it."""

    def edit(document):
        *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
        for step in steps:
            document = document[step]
        if value is GONE:
            del document[last]
        else:
            document[last] = value

    return edit


def verdict(data, limits=READ):
    """`ok`, or the diagnostic's code and message."""
    try:
        parse_bundle(data, limits)
    except EvibagError as error:
        return f"{error.code} {error.message}"
    return "ok"
