"""Publishing reuses what the verifier found for unchanged members, and still hashes every byte."""

from pathlib import Path

import pytest

import evibag
from evibag import EvibagError
from evibag.bundle.verifier import members
from evibag.bundle.verifier.run_block import RunBlock
from evibag.bundle.verifier.run_payload import RunPayload
from evibag.stages.publish import reuse
from evibag.stages.publish import stage as publish
from tests.bundles import ANYONE, export
from tools.study_builder import example_study


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda self, *given: calls.append(given) or original(self, *given))
    return calls


def corrupt(monkeypatch, old, new):
    original = publish.archive_chunks

    def chunks(objects, parts):
        tar = b"".join(original(objects, parts))
        assert old in tar
        yield tar.replace(old, new)

    monkeypatch.setattr(publish, "archive_chunks", chunks)


@pytest.fixture(params=[0, 1 << 40], ids=["hashing members", "hashing blocks"])
def reusing(request, monkeypatch):
    monkeypatch.setattr(reuse, "FEWEST_MEMBERS", 0)
    monkeypatch.setattr(reuse, "_LARGE_MEMBER", request.param)
    monkeypatch.setattr(members, "BLOCK_ROW_BYTES", 2000)
    monkeypatch.setattr("evibag.bundle.archive.containers.may_fork", lambda: False)


@pytest.mark.parametrize("compress", ["none", "zstd"])
def test_adding_a_projection_checks_only_the_new_members(run, reusing, monkeypatch, compress):
    export(run, compress=compress)
    checked = spy(monkeypatch, RunBlock, "check_member")
    added = export(run, "next.tar", projections="jsonl", compress=compress)
    assert {member.role for (member,) in checked} == {"projection"}
    assert evibag.verify("next.tar", ANYONE).root == added.root


def test_other_evidence_is_verified_afresh(builder, reusing, monkeypatch):
    builder.record(builder.blob(b"ground truth"), redaction_state="withheld")
    run = builder.seal()
    export(run, "omit.tar", withheld="omit")
    checked = spy(monkeypatch, RunBlock, "check_member")
    export(run, "include.tar", withheld="include")
    assert "raes/evidence-record" in {member.role for (member,) in checked}


def test_a_reused_member_with_other_bytes_is_not_published(run, reusing, monkeypatch):
    export(run)
    corrupt(monkeypatch, b'"result":"denied"', b'"result":"passed"')
    with pytest.raises(EvibagError) as refusal:
        export(run, "out/next.tar", projections="jsonl")
    assert refusal.value.code == "bundle.damaged"
    assert not list(Path("out").iterdir())


def test_adding_a_run_to_a_study_verifies_only_that_run(key, monkeypatch):
    monkeypatch.setattr("evibag.bundle.archive.containers.may_fork", lambda: False)
    example_study(Path())
    runs = sorted(path for path in Path("runs/high-tide").iterdir() if path.is_dir())
    evibag.study(runs[:-1], "first.tar", ANYONE, jobs=1)
    verified = spy(monkeypatch, RunPayload, "verify")
    evibag.study(runs, "second.tar", ANYONE, jobs=1)
    assert len(verified) == 1
    assert len(evibag.verify("second.tar", ANYONE).runs) == len(runs) == len(verified) - 1

    corrupt(monkeypatch, b'"raw_content"', b'"raw_cOntent"')
    with pytest.raises(EvibagError, match=r"data/runs/\w+\.tar was changed"):
        evibag.study(runs[1:], "out/third.tar", ANYONE, jobs=1)
    assert not list(Path("out").iterdir())


def test_a_block_whose_findings_have_left_the_store_is_checked_again(run, reusing, monkeypatch):
    export(run)
    recall = reuse._recall
    monkeypatch.setattr(
        reuse, "_recall", lambda task, key, kind: None if key.endswith(" 1") else recall(task, key, kind)
    )
    checked = spy(monkeypatch, RunBlock, "check_member")
    added = export(run, "next.tar", projections="jsonl")
    assert {member.role for (member,) in checked} > {"projection"}
    assert evibag.verify("next.tar", ANYONE).root == added.root
