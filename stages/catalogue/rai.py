"""rai.json: the authors' own statements, under the names of Croissant's Responsible AI vocabulary 1.0."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from evibag.cas.base import strict_json
from evibag.cas.base.strict_json import Json
from evibag.stages.catalogue import forms
from evibag.stages.catalogue.problems import Problems, Unreadable, refuse

RAI = "rai.json"


class Term(NamedTuple):
    heading: str
    many: bool


_TIMEFRAME = "dataCollectionTimeframe"
TERMS = {
    "dataUseCases": Term("Uses", True),
    "dataLimitations": Term("Limitations", True),
    "dataBiases": Term("Biases", True),
    "personalSensitiveInformation": Term("Personal and sensitive information", True),
    "dataSocialImpact": Term("Social impact", False),
    "dataCollection": Term("Collection", False),
    "dataCollectionType": Term("Type of collection", True),
    _TIMEFRAME: Term("Time of collection", True),
    "dataCollectionRawData": Term("Raw data", False),
    "dataCollectionMissingData": Term("Missing data", False),
    "dataImputationProtocol": Term("Imputation", False),
    "dataManipulationProtocol": Term("Manipulation", False),
    "dataPreprocessingProtocol": Term("Preprocessing", True),
    "dataAnnotationProtocol": Term("Annotation", False),
    "dataAnnotationPlatform": Term("Annotation platform", True),
    "dataAnnotationAnalysis": Term("Analysis of annotations", True),
    "annotationsPerItem": Term("Annotations for each item", False),
    "annotatorDemographics": Term("Annotators", True),
    "machineAnnotationTools": Term("Annotation tools", True),
    "dataReleaseMaintenancePlan": Term("Maintenance", True),
}
_BY_LOWER = {name.lower(): name for name in TERMS}
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*:)?|\n')


@dataclass(frozen=True)
class Statement:
    name: str
    """A key of `TERMS`."""
    texts: tuple[str, ...]


def _key_lines(text: str) -> dict[str, int]:
    """The line on which each key of valid JSON is first written."""
    lines: dict[str, int] = {}
    line = 1
    for match in _STRING.finditer(text):
        if match[2]:
            lines.setdefault(match[1], line)
        line += match[0].count("\n")
    return lines


def _statement(name: str, value: Json, line: int | None, problems: Problems) -> Statement:
    items = value if isinstance(value, list) else [value]
    items = [str(item) if type(item) is int else item for item in items if item is not None]
    if not all(isinstance(item, str) for item in items) or (len(items) > 1 and not TERMS[name].many):
        problems.add(line, f"{name} must be {'text or a list of texts' if TERMS[name].many else 'one text'}.")
        return Statement(name, ())
    texts = tuple(filter(None, (problems.prose(line, name, item) for item in items)))
    if name == _TIMEFRAME:
        try:
            texts = tuple(map(forms.day, texts))
        except ValueError:
            problems.add(line, f"{name} must list the first and last day, each as YYYY-MM-DD.")
    return Statement(name, texts)


def _statements(data: bytes, problems: Problems) -> tuple[Statement, ...]:
    text = problems.decoded(data)
    try:
        given = strict_json.parse(data)
    except strict_json.JsonError as error:
        raise problems.fatal(None, f"it {error}.") from None
    if not isinstance(given, dict):
        raise problems.fatal(None, 'it must be one object, such as {"dataLimitations": "..."}.')
    lines = _key_lines(text)
    found: dict[str, Statement] = {}
    for key, value in given.items():
        name = _BY_LOWER.get(key.lower().removeprefix("rai:"))
        if name is None:
            problems.unknown(lines.get(key), key, "a field of Croissant RAI 1.0", TERMS)
        elif name in found:
            problems.add(lines.get(key), f"{name} is given twice. Keep one.")
        else:
            found[name] = _statement(name, value, lines.get(key), problems)
    return tuple(found[name] for name in TERMS if name in found and found[name].texts)


def examine_rai(data: bytes) -> tuple[tuple[Statement, ...], Problems]:
    """The statements are sound only if there are no problems."""
    problems = Problems(RAI)
    try:
        return _statements(data, problems), problems
    except Unreadable:
        return (), problems


def read_rai(data: bytes) -> tuple[Statement, ...]:
    """The statements that say something, in the order of `TERMS`."""
    statements, problems = examine_rai(data)
    refuse(problems)
    return statements
