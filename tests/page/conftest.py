import pytest

from tests.page.pages import HOSTILE, page_of
from tools.browser import Browser
from tools.run_builder import RunBuilder, example, ref


@pytest.fixture(scope="session")
def browser(program, tmp_path_factory):
    with Browser(program("chromium"), tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(scope="session")
def whole(tmp_path_factory):
    """The page of the example run, with Parquet tables."""
    return page_of(example(tmp_path_factory.mktemp("whole") / "run"), projections="parquet")


@pytest.fixture(scope="session")
def gappy(tmp_path_factory):
    """The page of a run with hostile text and each kind of gap, without projections."""
    builder = RunBuilder(tmp_path_factory.mktemp("gappy") / "run")
    builder.write("capture-spec.json", builder.capture_spec())
    builder.write("<img src=lure.png>.txt", b"a file with markup for a name")
    for number, name in enumerate((*HOSTILE, "right\u202eleft")):
        builder.write(f"{number}.json", builder.record_document(builder.blob(b"shared"), evidence_record_id=name))
    builder.record(b"the-answer-is-4417", redaction_state="withheld", sensitivity="restricted")
    builder.record(b"captured-bytes", evidence_kind="no-such-kind", source_refs=[ref("<b>kind</b>", "elsewhere")])
    builder.record(lost := builder.blob(b"lost"))
    (builder.path / lost["content_uri"]).unlink()
    for number in range(7):
        builder.record(b"%d" % number, evidence_kind="no-such-kind")
    builder.record(builder.blob(b"cut") | {"loss_disclosure": "Cut at 3 bytes."}, capture_requirement_ref="no-such")
    limitation = {"code": "capture.truncation", "detail": "the pcap was cut at 1024 bytes"}
    completeness = {"complete": False, "limitations": [limitation]}
    return page_of(builder.seal(marker={"completeness": completeness}), withheld="omit")
