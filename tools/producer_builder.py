"""Turns the run builder's runs into what each other producer leaves: its marker, its layout, its archive."""

from __future__ import annotations

import hashlib
import json
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evibag.cas.base.digest import digest_of
from tools.run_builder import Document, Run, RunBuilder, compact


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _marked(folder: Path, name: str, data: bytes) -> Run:
    (folder / name).write_bytes(data)
    return Run(folder, digest_of(data))


def write_checksums(folder: Path) -> str:
    """List every file in `checksums.sha256`, as `sha256sum` does."""
    text = "".join(f"{_sha256(folder / name)}  {name}\n" for name in _files(folder) if name != "checksums.sha256")
    (folder / "checksums.sha256").write_text(text, encoding="utf-8")
    return text


def write_inventory(folder: Path, names: Iterable[str] | None = None) -> Run:
    """The adapters' marker. By default it lists every file but inventories, as theirs do."""
    chosen = [name for name in _files(folder) if Path(name).name != "inventory.json"] if names is None else names
    artifacts = [
        {"media_type": "application/json", "path": name, "sha256": _sha256(folder / name)}
        | {"size_bytes": (folder / name).stat().st_size}
        for name in chosen
    ]
    return _marked(folder, "inventory.json", json.dumps({"artifacts": artifacts}, indent=2).encode() + b"\n")


def adapters_run(folder: Path, note: str = "") -> Run:
    builder = RunBuilder(folder)
    builder.record(b'{"event":"episode"}\n')
    builder.write("runs/episode-1/run.json", builder.run_document())
    builder.write("summary.json", {"note": note or str(folder)})
    return write_inventory(folder)


def adapters_study(folder: Path, *, list_markers: bool) -> Run:
    """Two conditions of two attempts. Each inventory lists the markers below it, or else the files below it."""
    for condition in (folder / "mediated", folder / "native"):
        for attempt in ("first", "second"):
            adapters_run(condition / "runs" / attempt / "portable")
            (condition / "runs" / attempt / "record.json").write_bytes(compact({"attempt": attempt}))
        (condition / "protocol.json").write_bytes(compact({"condition": condition.name}))
        own = [name for name in _files(condition) if "/portable/" not in name or name.endswith("/inventory.json")]
        write_inventory(condition, own if list_markers else None)
    return write_inventory(folder, ["mediated/inventory.json", "native/inventory.json"] if list_markers else None)


def _bigrae_seal(folder: Path, fields: Document) -> Run:
    (folder / "seal.json").unlink(missing_ok=True)
    inventory = [
        {"path": name, "size_bytes": (folder / name).stat().st_size, "checksum": {"value": _sha256(folder / name)}}
        | {"media_type": "application/json", "role": "evidence"}
        for name in _files(folder)
    ]
    return _marked(folder, "seal.json", compact({"seal_state": "sealed", "inventory": inventory} | fields))


def bigrae_trial(folder: Path) -> Run:
    builder = RunBuilder(folder)
    builder.record(b'{"event":"trial"}\n')
    builder.seal(marker=False)
    fields = {
        "schema_version": "bigrae.trial-seal/v1",
        "sealed_contract_versions": ["experiment-run/v1"],
        "run_id": builder.run_id,
        "run_record_digest": "sha256:" + _sha256(folder / "manifest.json"),
        "completeness": {"complete": False, "limitations": ["The worker cannot attest its own cleanup."]},
    }
    run = _bigrae_seal(folder, fields)
    write_checksums(folder)
    return run


def bigrae_assigned_trial(folder: Path) -> Run:
    builder = RunBuilder(folder)
    builder.record(b'{"event":"assigned"}\n')
    record = next(folder.glob("evidence/records/*"))
    fact = {"observation": {"kind": "configuration", "evidence": [json.loads(record.read_bytes())]}}
    record.unlink()
    outcome = builder.write("outcome.json", {"schema_version": "trial-outcome/v1", "facts": [fact]})
    fields = {
        "schema_version": "bigrae.assigned-trial-seal/v1",
        "sealed_contract_versions": ["trial-outcome/v1"],
        "run_id": builder.run_id,
        "attempt_id": "attempt-1",
        "outcome_digest": digest_of(outcome),
    }
    return _bigrae_seal(folder, fields)


def archive(folder: Path, path: Path, prefix: str = "trial-1/", **options: Any) -> Path:
    """A tar of the folder's files with the seal last, in gzip if its name says so. `options` are `tarfile.open`'s."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.name.endswith("gz") else "w", **options) as tar:
        for name in sorted(_files(folder), key=lambda name: name == "seal.json"):
            tar.add(folder / name, prefix + name)
    return path
