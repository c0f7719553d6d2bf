"""The recipes of docs/keys.md run as written, and their checks can fail."""

import shutil

import pytest

import evibag
from evibag import Trust
from tests.bundles import export, refused
from tests.test_docs import blocks, shell


def test_signing_through_an_agent(bundle, program):
    program("ssh-agent")
    shutil.copyfile("key.pub", "release.pub")
    shutil.copyfile("bundle.tar", "trial.tar")
    shell(blocks("keys.md", "sh")[0])
    assert len(evibag.verify("both.tar", Trust.of(keys=["release.pub", "coauthor.pub"])).signers) == 2


def test_rotating_a_key(run):
    old = evibag.keygen("old")
    roots = {export(run, "bundles/", key="old", projections=asked).root for asked in ("jsonl", ())}
    rotating, leaked = blocks("keys.md", "sh")[1:3]
    shell(rotating + leaked)
    for folder in ("rotated", "recovered"):
        found = [evibag.verify(path, Trust.of(keys="new.pub")) for path in run.path.with_name(folder).iterdir()]
        assert {(each.root, each.signatures) for each in found} == {(root, 2) for root in roots}
    stranger = export(run, "bundles/", key="old", projections="ocsf")
    with refused("trust.pin"):
        evibag.sign(stranger.path, "a.tar", Trust.of(pin_file="roots.txt"), "new")
    assert evibag.verify(stranger.path, Trust.of(keys="old.pub")).signers == (old.fingerprint,)


def test_dating_a_root(bundle, run, program):
    program("openssl")
    shutil.copyfile("key.pub", "release.pub")
    shutil.copyfile("bundle.tar", "trial.tar")
    authority, dating, checking = blocks("keys.md", "sh")[3:]
    said = shell(authority + dating + checking)
    assert "Verification: OK" in said and "Time stamp:" in said
    shutil.copyfile(export(run, key="key").path, "trial.tar")
    with pytest.raises(AssertionError, match="message imprint mismatch"):
        shell(checking)
