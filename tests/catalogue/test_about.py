"""CITATION.cff and rai.json work as people type them, and one message names all that is wrong."""

import random
import re
import subprocess
import sys

import jsonschema
import pytest

from evibag.cas.base.errors import EvibagError
from evibag.stages.catalogue.about import check_about, read_citation, read_rai
from evibag.stages.catalogue.input_files import load_schema
from tests.catalogue.deposits import FULL_CITATION, FULL_RAI
from tests.faults.catalogue_parsers import targets

LEAST = {
    "cff-version": "1.2.0",
    "message": "Cite it.",
    "title": "Gates",
    "authors": "[{name: Example Laboratory}]",
    "date-released": "2026-03-09",
    "license": "MIT",
}


def cff(**changes):
    fields = LEAST | {key.replace("_", "-"): value for key, value in changes.items()}
    return "".join(f"{key}: {value}\n" for key, value in fields.items() if value is not None).encode()


def problems(citation=None, rai=None):
    files = {name: data for name, data in (("CITATION.cff", citation), ("rai.json", rai)) if data is not None}
    with pytest.raises(EvibagError) as caught:
        check_about(files)
    assert (caught.value.code, caught.value.exit_code) == ("catalogue.invalid", 2)
    return [line.strip() for line in caught.value.message.split("\n")[1:]]


def test_values_stay_as_they_were_typed():
    citation = read_citation(FULL_CITATION)
    person, entity = citation.work.authors
    assert (citation.work.version, citation.released) == ("1.10", "2026-03-09")
    assert citation.keywords == ("gates", "2026", "yes")
    assert (person.name, person.family, person.orcid) == ("Given van No Jr.", "van No", "0000-0000-0000-0001")
    assert (person.is_person, entity.is_person, entity.name) == (True, False, "Example Laboratory")
    assert citation.abstract == "The first paragraph,\non two lines.\n\nThe second."
    assert citation.preferred.authors == (person,)


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"# A comment\n---\n" + data + b"---\n",
        lambda data: data.replace(b"2026-03-09", b"'2026-3-9'").replace(b"1.10", b'"1.10"'),
        lambda data: data.replace(b"2026-03-09", b"2026-03-09T10:00:00Z"),
        lambda data: data.replace(b"CC-BY-4.0, MIT", b"cc-by-4.0, mit, MIT"),
        lambda data: data.replace(b"https://orcid.org/", b""),
        lambda data: data + b"contact: [&twice {name: A}, &twice {name: B}]\n",
        lambda data: data + b"doi:\nurl: ''\ncommit: ~\n",
    ],
)
def test_how_it_was_saved_changes_nothing(saved):
    assert read_citation(saved(FULL_CITATION)) == read_citation(FULL_CITATION)


@pytest.mark.parametrize(
    "given",
    [
        {"doi": "10.1234/a(b)"},
        {"doi": "doi:10.1234/a(b)"},
        {"doi": "https://doi.org/10.1234/a%28b%29"},
        {"doi": "10.1234/a(b)", "identifiers": "[{type: doi, value: 10.1234/all-versions}]"},
        {"identifiers": "[{type: other, value: x}, {type: doi, value: 10.1234/a(b)}]"},
        {"identifiers": "[{type: url, value: 'http://dx.doi.org/10.1234/a(b)'}]"},
        {"url": "https://doi.org/10.1234/a(b)"},
    ],
)
def test_a_doi_is_found_wherever_it_is_given(given):
    assert read_citation(cff(**given)).work.doi == "10.1234/a(b)"


TWO_DOIS = "[{type: doi, value: 10.1234/a}, {type: doi, value: 10.1234/b}]"


@pytest.mark.parametrize(
    "given",
    [
        {"identifiers": TWO_DOIS},
        {"identifiers": "[{type: doi, value: 10.1234/a}, {type: url, value: 'https://doi.org/10.1234/b'}]"},
        {"identifiers": "[{type: url, value: 'https://a.example'}, {type: url, value: 'https://b.example'}]"},
        {
            "identifiers": "[{type: doi, value: 10.1234/a}]",
            "preferred_citation": "{title: Paper, authors: [name: L], doi: 10.1234/A}",
        },
    ],
)
def test_no_identifier_is_guessed_to_be_the_data_sets_own(given):
    work = read_citation(cff(**given)).work
    assert (work.doi, work.link) == (None, None)


def test_every_problem_of_both_files_is_named_at_once_with_its_line():
    citation = b"""\
cff-version: 1.2.0
message: Cite it.
authors:
  - family-names: Family
    orcid: 0000-0000-0000-0002
  - email: someone@lab.example
  - Just A Name
date-released: 09/03/2026
licence: MIT
doi: zenodo.1
url: javascript:alert(1)
version: 1
version: 2
"""
    rai = b'{\n"dataBias": "x",\n"dataCollection": ["a", "b"],\n"hasSyntheticData": "no"}'
    expected = [
        "CITATION.cff: title is missing",
        r"line 5: authors\[1\].orcid .* check digit",
        r"line 7: authors\[3\] must have fields",
        "line 8: date-released is '09/03/2026'.*YYYY-MM-DD",
        "line 9: 'licence' .* Did you mean license",
        "line 10: doi .* not a DOI",
        "line 11: url .* not a URL",
        "line 13: 'version' is also on line 12",
        "rai.json, line 2: 'dataBias' .* Did you mean dataBiases",
        "rai.json, line 3: rai:dataCollection must be one text",
        "rai.json, line 4: rai:hasSyntheticData must be true or false",
    ]
    for pattern, line in zip(expected, problems(citation, rai), strict=True):
        assert re.search(pattern, line)


@pytest.mark.parametrize("key", ["cff-version", "message", "title", "authors"])
@pytest.mark.parametrize("value", [None, "", "' '", "[]"])
def test_a_required_field_that_is_absent_or_empty(key, value):
    (line,) = problems(cff(**{key: value}))
    assert f"{key} is missing" in line


LAUGHS = b"a0: &a0 [%b]\n" % (b"x" * 200) + b"".join(
    b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40)
)
REFUSED = {
    "line 3: it is not valid YAML.*colon": cff(title="Gates: a study"),
    "line 3: it is not valid YAML.*quotes": cff(title='"Gates'),
    "line 3: title must be one piece of text": cff(title="[Gates]"),
    "line 3: a value begins with !": cff(title="!Kung gates"),
    "line 3: a value begins with !. Quote": cff(title="! Gates"),
    "line 7: 'licence' is not a field of CFF 1.2.0": cff(licence=""),
    "line 1: cff-version is '2.0', which is not a version": cff(cff_version="2.0"),
    r"line 7: identifiers.1..value is 'x', which is not a DOI": cff(identifiers="[{type: DOI, value: x}]"),
    "line 7: preferred-citation.authors is missing": cff(preferred_citation="{title: Paper}"),
    "line 3: title holds the control character U.001B": cff(title=r'"\e[31m"'),
    "line 3: title holds the control character U.D800": cff(title=r'"\ud800"'),
    "line 3: it holds a control character": cff(title="\0"),
    "line 3: it is not UTF-8": cff(title="X").replace(b"X", b"\xe9"),
    "line 3: it has a no-break space": cff().replace(b"title: ", "title:\xa0".encode()),
    "line 5: it has a tab": cff(authors="\n\t- name: x"),
    "line 5: date-released is '2026-02-30'": cff(date_released="2026-02-30"),
    "line 6: 'CC BY 4.0' .* Did you mean CC-BY-4.0": cff(license="CC BY 4.0"),
    r"line 6: .* give a list: license: \[MIT, Apache-2.0\]": cff(license="MIT OR Apache-2.0"),
    r"give a list: license: \[MIT, 0BSD\]": cff(license="mit, 0bsd"),
    r"license\[2\] names several": cff(license="[ISC, MIT/0BSD]"),
    "apply together, give a license-url": cff(license="(MIT AND CC-BY-4.0)"),
    "line 8: a second YAML document": cff() + b"---\ntitle: Other\n",
    "Markdown fence": b"```yaml\n" + cff() + b"```\n",
    "an escape": cff(title=r'"\UFFFFFFFF"'),
    "must hold fields": b"Please cite us.",
    "larger than 256 KiB": cff(abstract="x" * (256 << 10)),
    "nested more than 16": cff(references="[" * 2000),
    "an alias has no anchor": cff(references="&loop [*loop]"),
    "aliases expand": LAUGHS,
    "aliases expand to more": cff(abstract="&a " + "x" * 9000, keywords=f"[{'*a, ' * 200}]"),
}


@pytest.mark.parametrize("words", REFUSED)
def test_the_cause_is_named(words):
    (line,) = problems(REFUSED[words])
    assert re.search(words, line)


@pytest.mark.parametrize("name", ["citation", "rai"])
def test_our_schemas_are_valid(name):
    jsonschema.Draft202012Validator.check_schema(load_schema(name))


def test_jsonschema_is_not_imported_until_a_file_is_checked():
    program = "import sys; from evibag.stages.catalogue import about, stage; about.check_about({})"
    subprocess.run([sys.executable, "-c", f"{program}; assert 'jsonschema' not in sys.modules"], check=True)


def test_a_message_is_bounded():
    lines = problems(cff(**{f"key{number}": 1 for number in range(80)}))
    assert (len(lines), lines[-1]) == (51, "and 30 more")


def test_statements_come_in_one_order_under_either_name():
    statements = read_rai(b"\xef\xbb\xbf" + FULL_RAI.replace(b"\n", b"\r\n"))
    assert [(statement.name, statement.texts) for statement in statements[:2]] == [
        ("rai:dataBiases", ("One.", "Two.")),
        ("rai:hasSyntheticData", ("No.",)),
    ]
    assert read_rai(b'{"dataBiases": [], "dataCollection": null, "dataUseCases": " "}') == ()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"[]", "one object"),
        (b'{\n"dataBiases": "x",}', "not valid JSON (line 2"),
        (b'{"dataBiases": "x", "dataBiases": "y"}', "duplicate key"),
        (b'{"dataBiases": "x", "rai:dataBiases": "y"}', "given twice"),
        (b'{"dataBiases": {"a": 1}}', "a list of texts"),
        (b'{"dataBiases": {}}', "a list of texts"),
        (b'{"hasSyntheticData": ""}', "true or false"),
        (b'{"dataCollectionTimeframe": "last spring"}', "YYYY-MM-DD"),
    ],
)
def test_a_wrong_rai_file(data, words):
    (line,) = problems(rai=data)
    assert words in line


TOKENS = [*(bytes([mark]) for mark in b"\n\t :-[]{}&*!|>'\"\\#?%,\0\xff"), b"null", b"*first", b"\n---\n", b"\xc2\x85"]


@pytest.mark.parametrize("name", ["citation", "rai"])
def test_a_changed_file_gives_a_catalogue_or_a_diagnostic(name):
    (target, seeds), choose, refusals = targets()[name], random.Random(name), 0
    for _ in range(600):
        data = choose.choice(seeds)
        for _ in range(choose.randrange(1, 3)):
            at = choose.randrange(len(data))
            data = data[:at] + choose.choice(TOKENS) + data[at + choose.choice((0, 0, 1, 9)) :]
        try:
            target(data)
        except EvibagError:
            refusals += 1
    assert 50 < refusals < 550
