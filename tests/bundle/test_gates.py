"""The gates for CI: `verify --signers`, `verify --strict`, and `diff` with `--exit-code` or a trust input."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import evibag
from evibag import Trust
from evibag.bundle.comparing import compare_runs
from evibag.bundle.metadata.history import former
from evibag.bundle.metadata.rows import RunRow
from evibag.bundle.trust import dsse
from tests.bundles import ANYONE, counts, export, refused
from tools import build_verifier
from tools.study_builder import study_run

TEAM = ("--trust", "key.pub", "--trust", "co.pub")


@pytest.fixture
def cosigned(bundle):
    """`bundle.tar`, countersigned with the key `co`, at `both.tar`."""
    evibag.keygen("co")
    return evibag.sign("bundle.tar", "both.tar", Trust.of(keys="key.pub"), "co")


@pytest.fixture(params=["evibag", "standalone"])
def verify(request, cli):
    """Run either verifier, check its exit code, and return its diagnostics."""
    if request.param == "evibag":
        return lambda *arguments, code=0: cli("verify", *arguments, code=code).err
    build_verifier.build(Path("verify.pyz"))

    def run(*arguments, code=0):
        done = subprocess.run([sys.executable, "-I", "verify.pyz", *arguments], capture_output=True, text=True)
        assert done.returncode == code, done
        return done.stderr

    return run


def claiming(keyid, output):
    """Copy `bundle.tar` with its one signature repeated under another key ID."""
    with evibag.open("bundle.tar", ANYONE) as opened:
        signed = dsse.parse_attestation(opened.attestation)
        twice = replace(signed, signatures=(*signed.signatures, (keyid, signed.signatures[0][1])))
        Path(output).write_bytes(b"".join(opened.archive(twice.encode())))


def test_signers_and_strict_in_both_verifiers(bundle, cosigned, verify):
    allowed = ",".join(counts(bundle))
    verify("both.tar", *TEAM, "--signers", "2", "--strict", "--allow", allowed.upper())
    assert cosigned.signer in verify("bundle.tar", *TEAM, "--signers", "2", code=3)
    assert next(iter(counts(bundle))) in verify("--strict", "both.tar", *TEAM, code=5)
    assert verify("both.tar", "bundle.tar", *TEAM, "--allow", allowed, code=2).count("only with --strict") == 1
    verify("both.tar", *TEAM, "--signers", "0", code=2)


def test_a_key_counts_once(cosigned):
    claiming(cosigned.signer, "twice.tar")
    with refused("trust.signers", "1 of the 2"):
        evibag.verify("twice.tar", Trust.of(keys=["key.pub", "co.pub"]), signers=2)
    shutil.copyfile("key.pub", "copy.pub")
    with refused("trust.signers", "--trust gives 1"):
        evibag.verify("both.tar", Trust.of(keys=["key.pub", "copy.pub"]), signers=2)


def test_only_trusted_keys_are_signers(cosigned):
    evibag.keygen("third")
    with refused("trust.signers"):
        evibag.verify("both.tar", Trust.of(keys=["key.pub", "third.pub"], pin=cosigned.root), signers=2, deep=True)
    with refused("trust.signers"):
        evibag.open("bundle.tar", Trust.of(keys=["key.pub", "co.pub"], signers=2), lazy=True)
    assert len(evibag.verify("both.tar", Trust.of(keys=["key.pub", "co.pub", "third.pub"]), signers=2).signers) == 2
    for keyless in (ANYONE, Trust.of(pin=cosigned.root)):
        with refused("usage", "needs --trust"):
            evibag.verify("both.tar", keyless, signers=1)


def test_strict_counts_the_limitations_of_a_studys_runs():
    for number in (1, 2):
        study_run(Path(f"runs/{number}"), f"run-{number}", "low", number, legacy=True)
    own = counts(evibag.study("runs", "study.tar", ANYONE, jobs=1))
    of_run = counts(evibag.export("runs/1", "run.tar", ANYONE))
    code = min(of_run.keys() - own.keys())
    with refused("strict.limitation", f"allowed: {code} ({2 * of_run[code]})."):
        evibag.verify("study.tar", ANYONE, strict=True, allow={*own, *of_run} - {code})
    assert evibag.verify("study.tar", ANYONE, strict=True, allow=[*own, *of_run]).is_study
    with refused("usage", "not a limitation's code"):
        evibag.verify("study.tar", ANYONE, strict=True, allow="no.such")


def test_diff_as_a_gate(bundle, cosigned, run, cli):
    unsigned = export(run, "unsigned.tar")
    export(run, "small.zst", projections="jsonl", key="key", compress="zstd")
    assert "No differences. Both bundles were" in cli("diff", "bundle.tar", "small.zst", *TEAM, "--exit-code").out
    assert not cli("diff", "bundle.tar", "both.tar", "--exit-code", "--json", code=1).json["authenticated"]
    assert "'unsigned.tar': The bundle is not signed" in cli("diff", "bundle.tar", "unsigned.tar", *TEAM, code=3).err
    cli("diff", "unsigned.tar", "bundle.tar", "--pin", bundle.root, "--exit-code", code=3)
    pins = ("--pin", bundle.root, "--pin", unsigned.root)
    assert cli("diff", "bundle.tar", "unsigned.tar", *pins, "--json").json["authenticated"]


def test_diff_checks_a_claim_to_be_a_trusted_key(cosigned):
    claiming(cosigned.signer, "twice.tar")
    found = evibag.diff("both.tar", "twice.tar", Trust.of(keys=["key.pub", "co.pub"]))
    assert not found.identical and found.signatures[cosigned.signer] == (True, None)


def test_runs_are_matched_across_swaps_withdrawals_and_copies():
    def matched(one, other):
        return {key: tuple(run and run.label for run in pair) for key, pair in compare_runs(one, other).items()}

    x, y = RunRow("x", "included", seal="1"), RunRow("y", "included", seal="2")
    assert matched([x, y], [replace(x, label="y"), replace(y, label="x")]) == {"x": ("y", "x"), "y": ("x", "y")}
    rerun = [replace(x, label="x@1", state="withdrawn"), replace(x, seal="3"), replace(y, was=(former(y),))]
    assert matched([x, y], rerun) == {"x": (None, "x"), "x@1": ("x", "x@1")}
    copy = RunRow("z", "repeated", seal="1")
    assert matched([x, copy], [replace(x, label="w"), copy]) == {"w": ("x", "w")}
    assert matched([RunRow("a", "absent")], [RunRow("b", "absent")]) == {"a": ("a", None), "b": (None, "b")}
