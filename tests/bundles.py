"""Reading bundles with tarfile alone, and forging them, as a dishonest exporter could."""

import hashlib
import json
import sys
import tarfile
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest
import rfc8785

import evibag
from evibag.bundle import paths
from evibag.bundle.archive import ustar
from evibag.bundle.archive.order import Entry, TagFiles, manifest_line
from evibag.bundle.trust import dsse
from evibag.bundle.trust.keys import load_signing_key
from evibag.cas.base.digest import Blob
from tools.run_builder import compact

ANYONE = evibag.Trust.of(unauthenticated=True)


def sha256(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def pinned(run):
    return evibag.Trust.of(pin=run.pin)


def export(run, output="out.tar", **options):
    return evibag.export(run.path, output, pinned(run), **options)


@contextmanager
def refused(code, *words):
    with pytest.raises(evibag.EvibagError) as caught:
        yield
    assert caught.value.code == code, caught.value
    for word in words:
        assert word in str(caught.value)


def counts(exported):
    return {limitation.code: limitation.count for limitation in exported.limitations}


class Contents:
    def __init__(self, path="out.tar"):
        with tarfile.open(path) as archive:
            self.files = {item.name.partition("/")[2]: archive.extractfile(item).read() for item in archive}
            self.bag = archive.getnames()[0].partition("/")[0]
        self.envelope = json.loads(self.files["bundle.json"])
        self.rows = self.lines("contents.jsonl")

    def lines(self, path):
        return [json.loads(line) for line in self.files[path].split(b"\n")[:-1]]

    def limitations(self, code):
        return [row for row in self.lines("data/limitations.jsonl") if row["code"] == code]

    def checks(self, name):
        return [check for check in json.loads(self.files["data/validation.json"])["checks"] if check["check"] == name]

    def row(self, data):
        """The row of the member that has these bytes, or None."""
        return next((row for row in self.rows if row["digest"] == sha256(data)), None)

    def with_role(self, role):
        return [row for row in self.rows if row["role"] == role]

    def metadata(self):
        """Everything that the export wrote, apart from projections."""
        kept = {row["path"] for row in self.rows if row["origin"] == "canonical" or row["role"] == "projection"}
        return b"".join(data for path, data in self.files.items() if path not in kept)

    def replace(self, path, data):
        row = next(row for row in self.rows if row["path"] == path)
        row.update(digest=sha256(data), size=len(data))
        if row["role"] in paths.SOURCE_ROLES:
            row["path"] = paths.source_path(row["role"], row["digest"])
        self.files[row["path"]] = data

    @staticmethod
    def inventory_of(rows):
        return b"".join(compact(row) + b"\n" for row in rows)

    def forge(self, path="forged.tar", key=None, **options):
        Path(path).write_bytes(self.tar(key, **options))
        return path

    def tar(self, key=None, sort=True, inventory=None):
        """The rows and the envelope as they now are, with every digest above them made right."""
        rows = sorted(self.rows, key=lambda row: row["path"]) if sort else self.rows
        inventory = inventory or self.inventory_of(rows)
        manifest = b"".join(manifest_line(row["digest"], row["path"]) for row in rows)
        listed = {"digest": sha256(inventory), "members": len(rows), "size": len(inventory)}
        envelope = rfc8785.dumps(self.envelope | {"inventory": listed, "manifest": sha256(manifest)})
        attestation = key and dsse.root_statement(sha256(envelope)).signed_with(load_signing_key(Path(key))).encode()
        tags = TagFiles(attestation, envelope, *(Blob(sha256(data), len(data)) for data in (inventory, manifest)))
        files = self.files | {"contents.jsonl": inventory, "manifest-sha256.txt": manifest}
        entries = [*tags.head(), *(Entry(row["path"], row["digest"], row["size"]) for row in rows), *tags.tail()]
        return (
            b"".join(ustar.entry(path, data or files.get(path, b""), self.bag) for path, _, _, data in entries)
            + ustar.END
        )


def snapshot(folder):
    """Every name under `folder`, with its bytes and the time of its last change."""
    folder = Path(folder)
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_ctime_ns) for path in (folder, *folder.rglob("*"))
    }


def stored_bytes(store="store"):
    return b"".join(path.read_bytes() for path in Path(store).rglob("*") if path.is_file())


def zstd_library():
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
