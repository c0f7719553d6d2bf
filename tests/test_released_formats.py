"""Every bundle and attestation that a release wrote verifies and opens, whole, in every later release.

The files in `released/` are frozen: never write them again. A new format adds a folder.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.bundle.metadata.classes import CLASSES
from evibag.bundle.profiles.registry import BUNDLE_V1, READ, RULES, STUDY_V1, WRITTEN
from evibag.releases.fetching import not_installed
from tests.bundles import sha256
from tools import build_verifier

RELEASED = Path(__file__).with_name("released")
BUNDLES = [
    pytest.param(index.parent, name, expected, id=f"{index.parent.name}/{name}")
    for index in sorted(RELEASED.glob("*/bundles.json"))
    for name, expected in json.loads(index.read_text()).items()
]


def test_every_format_has_fixtures():
    frozen = {evibag.inspect(path).verified.envelope.profile.name for path in RELEASED.glob("*/*.tar*")}
    assert frozen == set(READ)


@pytest.mark.parametrize(("folder", "name", "expected"), BUNDLES)
def test_a_released_bundle_verifies_and_opens(folder, name, expected):
    path, keys = folder / name, [folder / key for key in expected["signers"]]
    trust = Trust.of(keys=keys, pin=expected["root"])
    assert sha256(path.read_bytes()) == expected["digest"]
    verified = evibag.verify(path, trust, trust_source=[folder / key for key in expected["source_signers"]], deep=True)
    assert (len(verified.signers), verified.deep) == (len(keys), expected["documents"])
    with evibag.open(path, trust) as bundle:
        assert [sha256(bundle.read(member.path)) for member in bundle.members()] == [
            member.digest for member in bundle.members()
        ]
        assert {table: len(bundle.table(table)) for table in expected["tables"]} == expected["tables"]
    assert evibag.inspect(path, html="page.html").checks
    assert evibag.unpack(path, "bag", trust).root == evibag.verify("bag", trust).root
    if verified.is_study:
        again = evibag.study(path, "again.tar", trust, withheld="omit", jobs=1)
        assert [(run.label, run.state, run.seal) for run in again.runs] == [
            (run.label, run.state, run.seal) for run in verified.runs
        ]
        evibag.deposit(path, "deposit", trust, publish=CLASSES)
        assert evibag.verify("deposit", trust).root == verified.root
    else:
        again = evibag.export(path, "again.tar", trust, withheld="omit").envelope
        assert (again.account, again.profile) == (verified.envelope.account, WRITTEN)
    assert evibag.reproduce("again.tar", Trust.of(unauthenticated=True), run=path).compared == "file"


@pytest.mark.parametrize(("folder", "name", "expected"), BUNDLES)
def test_a_released_bundle_is_signed_again_and_passes_the_standalone_verifier(folder, name, expected, key):
    signed = evibag.sign(folder / name, "signed/", Trust.of(pin=expected["root"]), "key")
    assert (signed.root, signed.signatures) == (expected["root"], len(expected["signers"]) + 1)
    build_verifier.build(Path("verify.pyz"))
    for path, trust in ((folder / name, ["--pin", expected["root"]]), (signed.path, ["--trust", "key.pub"])):
        said = subprocess.check_output([sys.executable, "-I", "verify.pyz", path, *trust, "--json"])
        assert json.loads(said)["root"] == expected["root"]


@pytest.mark.parametrize(("folder", "name", "expected"), BUNDLES)
def test_a_released_bundle_is_reproduced_or_says_what_would(folder, name, expected, cli):
    """It is never accused."""
    outcome = cli("reproduce", folder / name, "--pin", expected["root"], "--json", code=None)
    envelope = evibag.verify(folder / name, Trust.of(pin=expected["root"])).envelope
    if envelope.profile == BUNDLE_V1:
        assert outcome.code == 4
        assert all(word in outcome.err for word in ("evibag 1.0.0", "243ec2c", f"raes=={envelope.libraries['raes']}"))
    elif envelope.profile == STUDY_V1 or "ocsf@1" in envelope.projections:
        cause = STUDY_V1.name if envelope.runs else "ocsf@1"
        assert outcome.code == 4
        assert all(word in outcome.err for word in (cause, "evibag 2.0.0", "7328424", "evibag-2/env/bin/evibag"))
    elif envelope.rules == RULES and not not_installed(envelope.libraries):
        assert outcome.json["root"] == expected["root"]
    else:
        assert outcome.code in (0, 4)


def test_a_released_history_is_still_proved():
    folder = RELEASED / "study-2"
    trust = Trust.of(keys=folder / "exporter.pub")
    verified = evibag.verify(folder / "version-2.tar.zst", trust, follows=folder / "version-1.tar.zst")
    (withdrawn,) = (run for run in verified.runs if run.state == "withdrawn")
    assert (withdrawn.label, withdrawn.note) == (f"second@{withdrawn.seal[7:15]}", "The gate timer drifted by 5 µs.")
    assert verified.changes == (("second",), (withdrawn.label,), ("renamed",))


@pytest.mark.parametrize("folder", sorted(RELEASED.glob("format-*")), ids=lambda folder: folder.name)
def test_a_released_attestation_still_vouches_for_its_run(folder):
    done = evibag.export(folder / "run", "out.tar", Trust.of(keys=folder / "operator.pub"), withheld="include")
    assert (done.envelope.account.authenticated_by, done.envelope.sealed_after_run) == (("attestation",), 1)
