"""What whoever exports can do about each limitation, and each ground in words. None of this enters a bundle."""

REMEDIES = {
    "content.missing": "If the file still exists, put it back in the run and export again.",
    "run.refused": "Mend the run, and make the study again.",
    "run.unsealed": "Seal it with `evibag seal RUN --key KEY --all`.",
    "run.absent": "Add the run to the sources.",
    "run.repeated": "Remove the copy from the sources.",
    "content.withheld-omitted": "Export from the run with --withheld include to ship it.",
    "content.omitted": "Export from the run, or from a larger edition, to ship it.",
    "file.secret-omitted": "Keep such files out of the seal.",
    "source.unauthenticated": "Export with --trust or --pin.",
    "document.nonconforming": "RAES changes between releases. "
    "To validate with the one that wrote the run, export with --raes VERSION.",
    "document.unreadable": "Seal the files that it points to with `evibag seal --add`.",
    "document.other-run": "Check what the producer sealed.",
    "check.failed": "`evibag inspect` names the check and the documents.",
    "document.not-validated": "Export with --raes and a release that has the contract.",
    "seal.limitation": "Read it in data/seal/seal.json.",
    "seal.passed-over": "`evibag seal` lists them. Seal any that is evidence with --add.",
    "source.missing-run": "Have the producer write and seal one.",
    "source.missing-task": "If the run holds it, use `evibag seal --add`.",
    "source.missing-authoring-input": "If the run holds it, use `evibag seal --add`.",
    "source.missing-capture-spec": "If the run holds it, use `evibag seal --add`.",
    "source.missing-provenance": "If the run holds it, use `evibag seal --add`.",
    "artifact.missing": "If the run holds it under another name, use `evibag seal --add`.",
    "reference.mismatch": "Check what the producer sealed.",
    "reference.ambiguous": "Seal each run by itself, and join them with `evibag study`.",
    "reference.unresolved": "If the run holds it, use `evibag seal --add`.",
    "reference.external": "Most runs do. Keep those things beside the bundle if readers need them.",
    "projection.left-out": "Read it from its original, which is in the bundle.",
    "projection.no-ocsf": "If the run holds it: `evibag seal RUN --key KEY --add mcp-side/ocsf.jsonl`, "
    "then export with --trust.",
}

GROUND_WORDS = {
    "record": "a record withholds it",
    "capture-plan": "the capture plan keeps it from participants",
    "evaluator-folder": "it lies under evaluator/",
    "unreadable-plan": "a capture plan that may hide it cannot be read",
    "undescribed-blob": "it lies in evidence/blobs/, and no readable record describes it",
    "unreadable-record": "it is a record that cannot be read, or may be the content of one",
    "secret": "it holds a private key or settings among other text",
    "archive": "it is an archive, which may hold a copy of what the run withholds",
    "tool-file": "it is another tool's file, as those of .git are",
    "sensitivity": "a RAES document gives it that sensitivity",
    "undescribed": "no document describes it",
    "inline": "the record holds withheld content in itself",
}
