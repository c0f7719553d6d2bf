"""The table `tool_calls` of `ocsf@2`: its declaration, and reading the lines of an OCSF log into its rows.

Arrow reads a block of lines if every one is a JSON object whose declared fields fit their columns. Any other block is
read in Python, line by line. Both give a line the same row.
"""

from __future__ import annotations

import io
import json
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import BinaryIO

import msgspec
import pyarrow as pa

from evibag.bundle import paths
from evibag.bundle.metadata.limitations import Limitation
from evibag.bundle.profiles import limits
from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import MAX_DEPTH, Json
from evibag.stages.project import arrow_json, batches
from evibag.stages.project.arrow_json import POOL, array_of, arrow_buffer
from evibag.stages.project.declaration import Declaration, Run, Runs
from evibag.stages.project.parquet_file import TableFile
from evibag.stages.project.parquet_tables import Table
from evibag.stages.values.rows import Finding, SealedFile, finding, in_places
from evibag.stages.values.sealed import Sealed
from evibag.stages.values.task import Task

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
    """Arrange the fields' pointers as nested dictionaries, with the name of a kind at each leaf."""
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


def _leaf(values: pa.Array, steps: Sequence[str]) -> pa.Array:
    """Follow the steps of a JSON Pointer into each value. The step `*` makes the result a list of its items."""
    if not steps:
        return values
    if steps[0] != "*":
        return _leaf(values.flatten(POOL)[values.type.get_field_index(steps[0])], steps[1:])
    items = _leaf(values.values, steps[1:])
    return pa.Array.from_buffers(pa.list_(items.type), len(values), values.buffers()[:2], children=[items])


def _columns(numbers: Iterable[int], events: pa.StructArray, unread: pa.Array) -> list[pa.Array]:
    lines = pa.Array.from_buffers(pa.int64(), len(events), [None, arrow_buffer(array("q", numbers).tobytes())])
    return [lines, *(_leaf(events, pointer.split("/")[1:]) for _, pointer, _ in FIELDS.values()), unread]


def _parse_with_arrow(lines: list[bytes]) -> pa.StructArray | None:
    """Parse the lines with Arrow, or return None unless each is one object whose declared fields fit.

    Arrow itself would accept bad UTF-8, any depth, and objects that share or span lines, so those are checked first.
    """
    text = b"\n".join(lines)
    may_be_too_deep = b"[" * (strict_json.MAX_DEPTH + 1) in text.translate(*_ONLY_OPENINGS)
    if may_be_too_deep or max(map(len, lines)) > arrow_json.LONGEST_LINE:
        return None
    try:
        text.decode()
        list(map(_require_object, lines))
        return arrow_json.read_short_lines([text], _EVENT, unknown_fields="ignore")
    except (UnicodeDecodeError, msgspec.DecodeError, pa.ArrowInvalid):
        return None


def _object(pairs: list[tuple[str, Json]]) -> Json:
    """Make a dictionary in which a repeated key has the value `_UNFIT`."""
    if len(value := dict(pairs)) < len(pairs):
        value |= {name: _UNFIT for name, count in Counter(name for name, _ in pairs).items() if count > 1}
    return value


def _integer(digits: str) -> Json:
    return value if len(digits) <= 20 and -(2**63) <= (value := int(digits)) < 2**63 else _UNFIT


_decode = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer).decode


def _event(line: bytes) -> dict[str, Json] | str | None:
    """Parse a line. Return its object, or the reason why it has none, or None if it is blank."""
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
    """Keep the declared parts of `value`. A part that does not fit becomes null, and its pointer joins `unread`."""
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


def read(lines: list[bytes], first: int) -> tuple[list[pa.Array], list[tuple[int, str]]]:
    """Read one or more lines, of which the first has the number `first`.

    Return the columns of their rows, if any, and the number of each line that is left out, with the reason.
    """
    if (events := _parse_with_arrow(lines)) is not None:
        all_read = pa.repeat(array_of([[]], _UNREAD)[0], len(lines), POOL)
        return _columns(range(first, first + len(lines)), events, all_read), []
    fitted, left_out = [], []
    unread: dict[int, list[str]] = {}
    for number, event in enumerate(map(_event, lines), first):
        if type(event) is str:
            left_out.append((number, event))
        elif event is not None:
            unread[number] = []
            fitted.append(_fitted(event, _SHAPE, "", unread[number]))
    if not fitted:
        return [], left_out
    return _columns(unread.keys(), array_of(fitted, _EVENT), array_of(unread.values(), _UNREAD)), left_out


TAXONOMY = "aptl-red-team-taxonomy/v1"

# Bytes of log. These decide where row groups end, and so the table's bytes.
_BLOCK = 512 << 10
_ROW_GROUP = 3 << 20

DECLARATION = Declaration(
    "ocsf",
    2,
    target=f"Apache Parquet 2.6, Snappy-compressed, with a row for each event of a run's log in data/{paths.OCSF}/. "
    f"The log is OCSF-aligned under {TAXONOMY}, and is not checked against an OCSF schema.",
    null_rules=[
        "A field that is missing or null in the event is null.",
        "A field that has another type, an integer beyond 64 bits, a lone surrogate or a repeated key is null too, "
        "and its JSON Pointer is in unread_fields.",
        "The lists that come from attacks have one item for each attack, null if that attack lacks the field.",
    ],
    references="line is the event's line in its run's log.",
    encodings={
        "derived": "Made by the export; see the column's meaning.",
        "text": "The event's string, unchanged.",
        "integer": "The event's integer, unchanged.",
    },
    losses=[
        "None from the log, which ships unchanged. The table holds only the fields that it lists.",
        f"A line has a row if it is a JSON object of at most {limits.OCSF_ROW_BYTES} bytes, nested at most "
        f"{MAX_DEPTH} deep. Every other line that is not blank is counted as left out, and the first for each reason "
        "is named.",
        "If a run's documents give the log's path to several files, only the first by digest has rows.",
    ],
)
TOOL_CALLS = Table(
    "tool_calls",
    {"line": ("integer", "The event's line in the log, from 1.")}
    | {name: (kind, meaning) for name, (kind, _, meaning) in FIELDS.items()}
    | {"unread_fields": ("[text]", "The JSON Pointers of the event's values that did not fit their columns.")},
    row_order="By line.",
)
_SOURCES = {
    f"{name}[]" if kind[0] == "[" else name: {"encoding": kind.strip("[]"), "source": pointer}
    for name, (kind, pointer, _) in FIELDS.items()
}

_Part = tuple[Run, list[pa.Array]]


def _blocks(log: BinaryIO) -> Iterator[list[bytes]]:
    """Yield whole lines, about a block at a time. A line that is too long is shortened, but is still too long."""
    rest = b""
    while block := log.read(_BLOCK):
        *lines, rest = (rest[: limits.OCSF_ROW_BYTES + 1] + block).split(b"\n")
        if lines:
            yield lines
    if rest:
        yield [rest]


def _log_parts(run: Run, log: SealedFile, findings: list[Finding]) -> Iterator[tuple[_Part, int]]:
    """Yield the rows of each block of a log, with the block's size. Add the lines that have no row to `findings`."""
    lines_read, counts = 0, Counter[str]()
    first_lines: dict[str, int] = {}
    with (
        Sealed(run.task) as sealed,
        sealed.objects.open(log.digest) if log.offset is None else io.BytesIO(sealed.read(log)) as file,
    ):
        for lines in _blocks(file):
            limits.require(lines_read + len(lines), limits.OCSF_ROWS, "The number of OCSF rows")
            columns, left_out = read(lines, lines_read + 1)
            lines_read += len(lines)
            for number, reason in left_out:
                counts[reason] += 1
                first_lines.setdefault(reason, number)
            if columns:
                yield (run, columns), sum(map(len, lines))
    found = [in_places(DECLARATION.left_out(log.digest, f"/{at}", why), counts[why]) for why, at in first_lines.items()]
    findings += run.as_limitations(found)


def write(task: Task, logs: Mapping[str | None, list[SealedFile]], release: str) -> None:
    """Write and deliver the table. `logs` has each run's log files, by label. With no log there is no table."""
    runs = Runs(task)
    table, findings, files = TOOL_CALLS.over(runs), list[Finding](), []

    def parts() -> Iterator[tuple[_Part, int]]:
        for run in runs:
            if run.label in logs:
                log, *others = logs[run.label]
                yield from _log_parts(run, log, findings)
                unread = [DECLARATION.left_out(other.digest, None, "second-log") for other in others]
                findings.extend(run.as_limitations(unread))
            else:
                findings.extend(run.as_limitations([finding(Limitation.NO_OCSF)]))

    with ExitStack() as held:
        file = TableFile(table, release, task.objects, held)
        for group, _ in batches.grouped(parts(), _ROW_GROUP):
            for run, arrays in group:
                file.add_columns(run.values(table.leading), arrays)
            file.end_group()
        if logs:
            files.append(table.written(*file.store(), TAXONOMY, _SOURCES))
    DECLARATION.deliver(task, files, findings)
