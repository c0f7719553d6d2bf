"""The analysis archive's container: one gzip member, around one JSON list of files with fixed names.

Its JSON can have 256 MiB, so it is decoded straight to bytes, and no more than the expanded text
and the files are ever held at once.
"""

from __future__ import annotations

from codecs import BOM_UTF8
from typing import Literal

import msgspec

from evibag.ald.codes import AldCode
from evibag.ald.limits import Limits, require
from evibag.ald.payloads import Payload, expand
from evibag.ald.typed_json import Exact, misshapen

_WHAT = "analysis_archive"
_MOST_KEYS = 1_000  # Seven files need 31. Any value here is only a bound on memory.


class _File(Payload, frozen=True):
    name: Literal[
        "analysis.json",
        "descriptors.jsonl",
        "evaluation.json",
        "stars.json",
        "winners/fitness.evolution",
        "winners/fastest_lap.evolution",
        "winners/clean_laps.evolution",
    ]


class _Envelope(Exact, frozen=True):
    schema: Literal["ald.run-analysis-archive"]
    version: Literal[1]
    files: list[_File]


def _files(text: bytes) -> list[_File]:
    # No valid string here holds a colon, so colons count the keys, and a surplus is a duplicate.
    if (keys := text.count(b":")) > _MOST_KEYS:
        raise AldCode.MALFORMED(f"{_WHAT} has far more fields than its files can have.")
    try:
        start = len(BOM_UTF8) if text.startswith(BOM_UTF8) else 0
        files = msgspec.json.decode(memoryview(text)[start:], type=_Envelope).files
    except msgspec.ValidationError as error:
        raise misshapen(error, _WHAT) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise AldCode.MALFORMED(f"Cannot read {_WHAT}: it does not expand to JSON in UTF-8.") from None
    if keys != len(_Envelope.__struct_fields__) + len(_File.__struct_fields__) * len(files):
        raise AldCode.MALFORMED(f"Cannot read {_WHAT}: it holds a duplicate key.")
    return files


def read_members(data: bytes, limits: Limits) -> dict[str, bytes]:
    files = _files(expand(data, limits.archive_expanded, _WHAT))
    require(sum(len(file.data) for file in files), limits.archive_members, f"The content of {_WHAT}")
    caps = {"json": limits.analysis_json, "evolution": limits.winner, "jsonl": limits.archive_members}
    members = {file.name: file.checked(caps[file.name.rpartition(".")[2]], file.name) for file in files}
    if len(members) != len(files):
        raise AldCode.MEMBERS(f"{_WHAT} lists a file twice.", "Export the analysis from the app again.")
    return dict(sorted(members.items()))
