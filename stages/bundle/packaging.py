"""The packaging documents: the envelope, inventory rows, limitations, the dictionary and the validation report."""

from __future__ import annotations

from cas.strict_json import Json
from stages.bundle import limits, paths
from stages.bundle.limitations import BY_CODE
from stages.bundle.shapes import COUNT, DIGEST, PROSE, TRUE, Shape, list_of, one_of, record, text

PROFILE = "evibag.bundle/v1"

# From the least strict to the most.
SENSITIVITIES = ("public", "internal", "redacted", "restricted")
VISIBILITIES = ("participant-visible", "disclosed", "evaluator-only", "apparatus-only")

_WORD = text("[a-z][a-z0-9_.-]{0,79}")
_CODE = one_of(BY_CODE)
_CONTRACT = text("[a-z][a-z0-9.-]{0,79}/v[0-9]{1,3}")
_MAPPING = text("[a-z]{1,16}@[0-9]{1,4}")
_LOCATION = r"(?:/[a-z0-9_*]{1,64}){0,65}"
_PLACE = text(f"sha256:[0-9a-f]{{64}}#{_LOCATION}")
_PATH = text("data/[A-Za-z0-9_./-]{1,140}")
_BINDING = {
    "bound_by": list_of(one_of(("attestation", "document", "marker"))).meaning(
        "What binds the bytes: the run's attestation, the producer's marker, or a pointer in a sealed document."
    ),
    "checksums": list_of(text("sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}|blake3:[0-9a-f]{64}")).meaning(
        "Checksums other than SHA-256 by which it is bound."
    ),
    "referrers": list_of(DIGEST).meaning("The sealed documents that point to it."),
}

ENVELOPE = record(
    {
        "profile": one_of([PROFILE]),
        "limits": one_of([limits.PROFILE]),
        "closure": record({"withheld": one_of(("include", "none", "omit"))}).meaning(
            "The closure profile: what was done with withheld content, or none if the run stores none."
        ),
        "inventory": record({"digest": DIGEST, "members": COUNT, "size": COUNT}).meaning("Binds contents.jsonl."),
        "manifest": DIGEST.meaning("The digest of manifest-sha256.txt."),
        "libraries": list_of(record({"name": _WORD, "version": text("[0-9][0-9A-Za-z.+!_-]{0,63}")})).meaning(
            "The releases whose output the bundle holds."
        ),
        "limitations": list_of(record({"code": _CODE, "count": COUNT})).meaning("Rows of limitations.jsonl, by code."),
        "projections": list_of(_MAPPING),
        "source": record(
            {
                "authenticated_by": list_of(one_of(("attestation", "pin"))),
                "signers": list_of(text("SHA256:[A-Za-z0-9+/]{43}")),
                "sealed_after_run": COUNT,
            },
            {"attestation": DIGEST, "marker": DIGEST, "run": DIGEST},
        ).meaning("The exporter's account of how the run's seal was authenticated."),
    }
)

ROW = record(
    {
        "path": _PATH.meaning("Relative to the bag."),
        "digest": DIGEST,
        "size": COUNT,
        "role": one_of((*paths.SOURCE_ROLES, *paths.GENERATED_PATHS)),
        "class": one_of(("canonical", "derived")).meaning("Sealed bytes as they were, or made by the export."),
        "media_type": text("[a-z]{1,16}/[a-z0-9.+-]{1,64}"),
    },
    _BINDING
    | {
        "contracts": list_of(_CONTRACT).meaning("The schema_version of each kind of document in it."),
        "mapping": _MAPPING,
        "sealed_after_run": TRUE.meaning("Neither the producer's marker nor what it lists binds this file."),
        "sensitivity": one_of(SENSITIVITIES).meaning("The strictest that a sealed document declares for it."),
        "visibility": one_of(VISIBILITIES).meaning("The strictest that a sealed capture plan declares for it."),
        "disclosures": list_of(one_of(("loss", "redacted", "withheld"))).meaning("What its records disclose."),
        "provenance": list_of(_PLACE).meaning("Where a sealed file gives its provenance."),
        "clock": _PLACE.meaning("Where a sealed file gives its clock."),
        "limitations": list_of(_CODE).meaning("The codes of the limitations whose source it is."),
    },
)

LIMITATION = record(
    {"code": _CODE},
    _BINDING
    | {
        "source": DIGEST.meaning("The member that it concerns."),
        "at": text(_LOCATION).meaning(
            "Where in that member, as a JSON Pointer. A step *N is an object's Nth key, counting from 0."
        ),
        "check": _WORD.meaning("The check or projection that found it."),
        "reason": _WORD.meaning("The rule that was broken, or the kind of thing that is absent."),
        "places": COUNT.meaning("How many places share it, if more than the one given."),
        "digest": DIGEST.meaning("The digest of an omitted file."),
        "size": COUNT.meaning("The size of an omitted file."),
    },
)

VALIDATION = record(
    {
        "raes": PROSE,
        "scope": PROSE,
        "checks": list_of(
            record(
                {"check": _WORD, "description": PROSE, "status": one_of(("failed", "not-run", "passed"))},
                {"contract": _CONTRACT, "passed": COUNT, "failed": COUNT, "not_run": COUNT, "reason": PROSE},
            )
        ),
    }
)

_COLUMN = record({"column": PROSE, "type": PROSE, "encoding": _WORD}, {"source": PROSE, "meaning": PROSE})
_TABLE = record(
    {"path": _PATH, "rows": COUNT, "row_order": PROSE, "sources": list_of(_CONTRACT), "columns": list_of(_COLUMN)}
)
PROJECTION = record(
    {
        "mapping": _MAPPING,
        "target": PROSE,
        "null_rules": list_of(PROSE),
        "references": PROSE,
        "encodings": list_of(record({"name": _WORD, "rule": PROSE})),
        "losses": list_of(PROSE),
        "left_out": COUNT,
        "tables": list_of(_TABLE),
    }
)
DICTIONARY = record(
    {
        "contracts": list_of(
            record({"contract": _CONTRACT, "raes": PROSE, "schema": _PATH, "digest": DIGEST}, {"publication": _PATH})
        ),
        "projections": list_of(PROJECTION),
    }
)

SHAPES: dict[str, Shape] = {
    "bundle": ENVELOPE,
    "contents-row": ROW,
    "limitation-row": LIMITATION,
    "validation": VALIDATION,
    "dictionary": DICTIONARY,
}


def json_schema(name: str) -> Json:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$id": f"urn:{PROFILE}:{name}",
        **SHAPES[name].schema,
    }
