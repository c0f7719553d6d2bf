"""The parsers that we wrote, each as a function of bytes with its seeds, for the seeded tests and for atheris.

A target may return or raise `EvibagError`. Anything else is a fault.
"""

import copy
import json
from pathlib import Path

import evibag
from evibag.ald.bundle import parse_bundle
from evibag.bundle.archive import zstd
from evibag.bundle.archive.containers import Archive, uncompressed
from evibag.bundle.metadata.envelope import parse_envelope
from evibag.bundle.seals.marker import parse_marker
from evibag.bundle.trust import dsse
from evibag.bundle.verifier.one_pass import verify_container
from evibag.stages.verify_seal.classes.secret_files import is_secret
from evibag.stages.verify_seal.classes.signs import examine
from evibag.stages.verify_seal.closure.facts import read_facts
from tests.bundles import ANYONE, Contents
from tools.ald_builder import AldRun
from tools.run_builder import RunBuilder


def _small_bundle(folder):
    builder = RunBuilder(folder / "run")
    builder.record(builder.blob(b"captured", algorithm="sha512"))
    builder.record(b"hidden", redaction_state="withheld")
    builder.seal()
    evibag.keygen(folder / "key")
    evibag.seal(builder.path, folder / "key")
    trust = evibag.Trust.of(keys=folder / "key.pub")
    evibag.export(builder.path, folder / "out.tar", trust, withheld="omit", store=folder / "store")
    bundle = Contents(folder / "out.tar")
    bundle.rows = [row for row in bundle.rows if "/schemas/raes" not in row["path"]]
    for row in bundle.with_role("schema") + bundle.with_role("packaging")[::3]:
        bundle.replace(row["path"], b"{}")
    bundle.replace("data/dictionary.json", b'{"contracts":[],"projections":[]}')
    return bundle


def _archive_target(bundle):
    """Digests would stop nearly every change at the door, so most inputs are put in a bundle that is then re-rooted."""
    (record, _), tar = bundle.with_role("raes/evidence-record"), bundle.tar()
    members = [
        "data/dictionary.json",
        "data/limitations.jsonl",
        "data/seal/seal.json",
        "data/seal/attestation.dsse.json",
        record["path"],
    ]

    def verify(data):
        mode, body = (data[0] if data else 0) % 7, data[1:]
        if mode == 1:
            body = bundle.tar(inventory=body)
        elif mode > 1:
            forged = copy.copy(bundle)
            forged.rows, forged.files = [dict(row) for row in bundle.rows], dict(bundle.files)
            forged.replace(members[mode - 2], body)
            body = forged.tar()
        verify_container(Archive(uncompressed([body])[0]), ANYONE)

    whole = [b"\0" + tar, b"\0" + b"".join(zstd.compress([tar])), b"\1" + Contents.inventory_of(bundle.rows)]
    return verify, whole + [bytes([mode]) + bundle.files[path] for mode, path in enumerate(members, 2)]


def targets(folder: Path):
    bundle = _small_bundle(folder)
    attestation = bundle.files["data/seal/attestation.dsse.json"]
    documents = [bundle.files[row["path"]] for row in bundle.rows if row["role"].startswith("raes/")]

    def envelope(data):
        parse_envelope(data)

    def seal(data):
        read_facts(data)
        examine(["evidence/records/r.json"], len(data), lambda: [data])
        is_secret([".env"], data)
        parse_marker(data)

    def signed(data):
        (dsse.Attestation(data) if b"_type" in data else dsse.parse_attestation(data)).subjects(dsse.RUN_PREDICATE)

    def ald(data):
        """The analysis archive is gzipped and hashed, so an input that is one of its parts is put in a bundle."""
        name, _, text = data.partition(b"\n")
        if name not in (b"manifest", b"rows", b"receipt"):
            return parse_bundle(data)
        try:
            part = json.loads(text)
            data = AldRun(edits={name.decode(): lambda _: part}).bundle()
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
            return None
        return parse_bundle(data)

    parts = {}
    AldRun(
        edits={name: lambda value, name=name: parts.setdefault(name, value) for name in ("manifest", "rows", "receipt")}
    ).bundle()
    return {
        "archive": _archive_target(bundle),
        "envelope": (envelope, [bundle.files["bundle.json"]]),
        "seal": (seal, [bundle.files["data/seal/seal.json"], *documents]),
        "attestation": (signed, [attestation, dsse.parse_attestation(attestation).payload]),
        "ald": (ald, [AldRun().bundle(), *(f"{name}\n{json.dumps(part)}".encode() for name, part in parts.items())]),
    }
