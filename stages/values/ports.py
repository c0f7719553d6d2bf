"""The ports, which are the named and typed outputs of stages. They are listed by the stage that writes them."""

from __future__ import annotations

from evibag.bundle import paths
from evibag.bundle.metadata.envelope import Account
from evibag.cas.base.digest import Blob
from evibag.stages.values import rows
from evibag.stages.values.task import Port, RowsPort, ValuePort

# Any stage before the inventory
FINDINGS = RowsPort("limitations.jsonl", rows.Finding)
MEMBERS = RowsPort("members.jsonl", rows.Made)

# The source
MARKER = Port("marker.json")
RUN_ATTESTATION = Port("run.dsse.json")
SOURCE_ROOT = Port("source-root.txt")

# verify-seal
ACCOUNT = ValuePort("account.json", Account)
SUMMARY = ValuePort("closure.json", rows.Summary)
FILES = RowsPort("files.jsonl", rows.SealedFile)
DOCUMENTS = RowsPort("document-files.jsonl", rows.SealedFile)
DOCUMENT_BLOCKS = RowsPort("document-blocks.jsonl", rows.Block)
ABSENT = RowsPort("absent.jsonl", rows.Absent)
PACKS = (Port("documents.tar"), Port("content.tar"))

# validate
VALIDATION = Port("validation.json")
SCHEMAS = RowsPort("contracts.jsonl", rows.ShippedSchema)
VERDICTS = RowsPort("verdicts.jsonl", rows.Verdict)
LINKS = RowsPort("references.jsonl", rows.Link)
ANNOTATIONS = RowsPort("annotations.jsonl", rows.Annotation)

# project
DICTIONARY_ENTRY = Port("dictionary.json")

# inventory
ENVELOPE = Port(paths.ENVELOPE)
INVENTORY = RowsPort(paths.INVENTORY, rows.InventoryRow)
MANIFEST = Port(paths.MANIFEST)
PLACES = RowsPort("places.jsonl", rows.Part)

# attest, encode, publish
ATTESTATION = Port(paths.ATTESTATION)
LAYOUT = RowsPort("layout.jsonl", rows.Part)
PUBLISHED = ValuePort("published.json", Blob)
