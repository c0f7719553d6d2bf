"""Every bundle and attestation that a release wrote verifies and opens, whole, in every later release.

The files in `released/` are frozen: never write them again. A new format adds a folder.
"""

import json
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.bundle.profiles.registry import WRITTEN
from tests.bundles import sha256

RELEASED = Path(__file__).with_name("released")
BUNDLES = [
    pytest.param(index.parent, name, expected, id=f"{index.parent.name}/{name}")
    for index in sorted(RELEASED.glob("*/bundles.json"))
    for name, expected in json.loads(index.read_text()).items()
]


def test_the_current_format_has_fixtures():
    assert len(list((RELEASED / f"format-{WRITTEN.name.rpartition('/v')[2]}").glob("*.tar*"))) >= 2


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
    assert evibag.export(path, "again.tar", trust).envelope.account == verified.envelope.account


@pytest.mark.parametrize("folder", sorted(RELEASED.glob("format-*")), ids=lambda folder: folder.name)
def test_a_released_attestation_still_vouches_for_its_run(folder):
    done = evibag.export(folder / "run", "out.tar", Trust.of(keys=folder / "operator.pub"), withheld="include")
    assert (done.envelope.account.authenticated_by, done.envelope.sealed_after_run) == (("attestation",), 1)
