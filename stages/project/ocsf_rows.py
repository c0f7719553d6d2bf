"""The declared fields of an OCSF event, and reading a log's lines into them.

Arrow reads a block of lines if every one is a JSON object whose declared fields fit their columns. Any other block is
read in Python, line by line. Both give a line the same row.
"""

from __future__ import annotations

import json
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.json

from evibag.bundle.profiles import limits
from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json
from evibag.stages.project import arrow_json
from evibag.stages.project.arrow_json import FRUGAL_POOL

# Each column's type, its JSON Pointer in an event, where `*` is every item of a list, and its meaning.
FIELDS = {
    "time": ("integer", "/time", "When it happened, in milliseconds since 1970 in UTC."),
    "category_uid": ("integer", "/category_uid", "The number of its OCSF category."),
    "class_uid": ("integer", "/class_uid", "The number of its OCSF class."),
    "class_name": ("text", "/class_name", "The name of that class."),
    "activity_id": ("integer", "/activity_id", "The number of its OCSF activity, within the class."),
    "activity_type": ("text", "/aptl/activity_type", "The backend's name for the activity, such as port_scan."),
    "type_uid": ("integer", "/type_uid", "The number of its OCSF event type."),
    "severity_id": ("integer", "/severity_id", "The number of its OCSF severity."),
    "status_id": ("integer", "/status_id", "The number of its OCSF status."),
    "status": ("text", "/status", "The name of that status, such as Success."),
    "status_code": ("text", "/status_code", "The status as the event's source reported it."),
    "exit_code": ("integer", "/aptl/exit_code", "The command's exit code."),
    "command": ("text", "/process/cmd_line", "The command line."),
    "tool": ("text", "/aptl/tool", "The program that the command ran, such as nmap."),
    "tool_name": ("text", "/aptl/tool_name", "The tool that the agent called."),
    "agent_name": ("text", "/aptl/agent_name", "The agent that called it."),
    "session_id": ("text", "/aptl/session_id", "The session of the call."),
    "techniques": ("[text]", "/attacks/*/technique/uid", "Each attack's MITRE ATT&CK technique, such as T1046."),
    "sub_techniques": ("[text]", "/attacks/*/sub_technique/uid", "Each attack's sub-technique, if given apart."),
    "tactics": ("[text]", "/attacks/*/tactic/name", "The name of each attack's tactic, such as Discovery."),
    "tactic_uids": ("[text]", "/attacks/*/tactic/uid", "The ID of each attack's tactic, such as TA0007."),
    "src_ip": ("text", "/src_endpoint/ip", "The source's IP address."),
    "dst_ip": ("text", "/dst_endpoint/ip", "The destination's IP address."),
    "dst_hostname": ("text", "/dst_endpoint/hostname", "The destination's host name."),
    "dst_port": ("integer", "/dst_endpoint/port", "The destination's port."),
    "dst_ports": ("[integer]", "/dst_endpoint/ports/*", "The destination's ports, if the event lists them."),
    "duration": ("integer", "/duration", "How long it took, in milliseconds."),
}
_TYPES = {"integer": pa.int64(), "text": pa.string()}
_UNFIT = object()
"""Stands for the value of a repeated key, or for an integer beyond 64 bits."""
_ONLY_OPENINGS = bytes.maketrans(b"{", b"["), bytes(set(range(256)) - set(b"[{\n"))
_require_object = msgspec.json.Decoder(msgspec.defstruct("AnyObject", [])).decode


def _shape() -> Json:
    """The pointers as nested dictionaries, with a type's name at each leaf."""
    root: Json = {}
    for kind, pointer, _ in FIELDS.values():
        *parents, name = pointer.split("/")[1:]
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = kind.strip("[]")
    return root


def _arrow_type(shape: Json) -> pa.DataType:
    if type(shape) is str:
        return _TYPES[shape]
    if "*" in shape:
        return pa.list_(_arrow_type(shape["*"]))
    return pa.struct({name: _arrow_type(inner) for name, inner in shape.items()})


_SHAPE = _shape()
_EVENT, _UNREAD = _arrow_type(_SHAPE), _arrow_type({"*": "text"})


class Rows(NamedTuple):
    columns: list[pa.Array]
    """`line`, each of `FIELDS`, and `unread_fields`. Empty if there is no row."""
    left_out: list[tuple[int, str]]
    """Each line that is not blank and has no row, with the reason."""


def _buffer(data: bytes) -> pa.Buffer:
    """A copy that Arrow owns, for the reason that `arrow_json` gives."""
    buffer = pa.allocate_buffer(len(data), FRUGAL_POOL)
    pa.FixedSizeBufferWriter(buffer).write(data)
    return buffer


def _parsed(text: bytes, kind: pa.StructType) -> pa.StructArray:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    parsing = pyarrow.json.ParseOptions(pa.schema(kind), unexpected_field_behavior="ignore")
    (batch,) = pyarrow.json.read_json(pa.BufferReader(_buffer(text)), reading, parsing, FRUGAL_POOL).to_batches()
    return batch.to_struct_array()


def array_of(values: Iterable[Json], kind: pa.DataType) -> pa.Array:
    """As `pyarrow.array`, which would import pandas into a program that calls evibag."""
    rows, row_type = [{"value": msgspec.Raw(msgspec.json.encode(each))} for each in values], pa.struct({"value": kind})
    if max(len(row["value"]) for row in rows) > arrow_json.LONGEST_LINE:
        return arrow_json.structures(rows, row_type).field(0)
    return _parsed(msgspec.json.Encoder().encode_lines(rows), row_type).field(0)


def _leaf(values: pa.Array, steps: Sequence[str]) -> pa.Array:
    if not steps:
        return values
    if steps[0] != "*":
        return _leaf(values.flatten(FRUGAL_POOL)[values.type.get_field_index(steps[0])], steps[1:])
    items = _leaf(values.values, steps[1:])
    return pa.Array.from_buffers(pa.list_(items.type), len(values), values.buffers()[:2], children=[items])


def _columns(numbers: Iterable[int], events: pa.StructArray, unread: pa.Array) -> list[pa.Array]:
    lines = pa.Array.from_buffers(pa.int64(), len(events), [None, _buffer(array("q", numbers).tobytes())])
    return [lines, *(_leaf(events, pointer.split("/")[1:]) for _, pointer, _ in FIELDS.values()), unread]


def _by_arrow(lines: list[bytes]) -> pa.StructArray | None:
    """None unless every line is sound. Arrow alone takes bad UTF-8, any depth, and objects that share or span lines."""
    text = b"\n".join(lines)
    may_be_too_deep = b"[" * (strict_json.MAX_DEPTH + 1) in text.translate(*_ONLY_OPENINGS)
    if may_be_too_deep or max(map(len, lines)) > arrow_json.LONGEST_LINE:
        return None
    try:
        text.decode()
        list(map(_require_object, lines))
        return _parsed(text, _EVENT)
    except (UnicodeDecodeError, msgspec.DecodeError, pa.ArrowInvalid):
        return None


def _object(pairs: list[tuple[str, Json]]) -> Json:
    if len(value := dict(pairs)) < len(pairs):
        value |= {name: _UNFIT for name, count in Counter(name for name, _ in pairs).items() if count > 1}
    return value


def _integer(digits: str) -> Json:
    return value if len(digits) <= 20 and -(2**63) <= (value := int(digits)) < 2**63 else _UNFIT


_decode = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer).decode


def _event(line: bytes) -> dict[str, Json] | str | None:
    """The line's object, or the reason why it has none. None for a blank line."""
    if len(line) > limits.OCSF_ROW_BYTES:
        return "row-too-long"
    if strict_json.too_deep(line):
        return "nested-too-deep"
    # A byte that is not UTF-8 becomes a lone surrogate, so it costs only the field that holds it.
    text = line.decode(errors="surrogateescape").removeprefix("\ufeff")
    try:
        value = _decode(text)
    except json.JSONDecodeError:
        return "not-json" if text.strip() else None
    return value if type(value) is dict else "not-an-object"


def _fitted(value: Json, shape: Json, pointer: str, unread: list[str]) -> Json:
    """The declared parts of `value`. One that does not fit becomes null, and its pointer is added to `unread`."""
    if value is None or (shape == "integer" and type(value) is int):
        return value
    if shape == "text" and type(value) is str and value.encode(errors="ignore").decode() == value:  # No surrogate.
        return value
    if type(value) is list and type(shape) is dict and "*" in shape:
        return [_fitted(item, shape["*"], f"{pointer}/{index}", unread) for index, item in enumerate(value)]
    if type(value) is dict and type(shape) is dict and "*" not in shape:
        return {key: _fitted(value[key], shape[key], f"{pointer}/{key}", unread) for key in shape if key in value}
    unread.append(pointer)
    return None


def read(lines: list[bytes], first: int) -> Rows:
    """The rows of one or more lines, of which the first has the number `first`."""
    if (events := _by_arrow(lines)) is not None:
        all_read = pa.repeat(array_of([[]], _UNREAD)[0], len(lines), FRUGAL_POOL)
        return Rows(_columns(range(first, first + len(lines)), events, all_read), [])
    fitted, left_out = [], []
    unread: dict[int, list[str]] = {}
    for number, event in enumerate(map(_event, lines), first):
        if type(event) is str:
            left_out.append((number, event))
        elif event is not None:
            unread[number] = []
            fitted.append(_fitted(event, _SHAPE, "", unread[number]))
    if not fitted:
        return Rows([], left_out)
    return Rows(_columns(unread.keys(), array_of(fitted, _EVENT), array_of(unread.values(), _UNREAD)), left_out)
