"""What an exporter and a recipient can do about each limitation, and other words. None of this enters a bundle."""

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
    "unreadable-record": "it is a record that cannot be read, or may be the content of one that is unreadable or lost",
    "secret": "it holds a private key or settings among other text",
    "archive": "it is an archive that holds stricter content, or that may and cannot be opened",
    "another-run": "another run of the study gives these bytes, or bytes in this archive, a stricter class",
    "tool-file": "it is another tool's file, as those of .git are",
    "sensitivity": "a RAES document gives it that sensitivity",
    "undescribed": "no document describes it",
    "inline": "the record holds withheld content in itself",
}

_ASK = "Ask the sender for it, and check what you get against the digest."
_ORIGINAL = "It is shipped as it was sealed. Read it with `evibag cat`, and judge whether the fault matters to you."
_NOT_SEALED = "Ask the sender for it. Nothing here could show that what you get is the one that the run used."
_NO_EVIDENCE = "Count it among the runs that were expected, and ask the sender what became of it."
ADVICE = {
    "content.missing": "You cannot check what these records describe. " + _ASK,
    "run.refused": _NO_EVIDENCE,
    "run.unsealed": _NO_EVIDENCE,
    "run.absent": _NO_EVIDENCE,
    "run.repeated": "Count the run once.",
    "content.withheld-omitted": "If you are entitled to it, ask the sender for an edition that has it.",
    "content.omitted": "If you need it, ask the sender for an edition that has it.",
    "file.secret-omitted": "It is not evidence, so there is nothing to do.",
    "source.unauthenticated": "Ask whoever made the run for its seal's digest, and compare it with the bundle's.",
    "document.nonconforming": _ORIGINAL,
    "document.unreadable": "Read it with `evibag cat`. Files that it names may not be in the bundle.",
    "document.other-run": "Do not count it as evidence of this run.",
    "check.failed": "Read the documents with `evibag cat` before you rely on how they fit together.",
    "document.not-validated": "Do not take it that the document is valid. Read it with `evibag cat`.",
    "seal.limitation": "These are the producer's own words. Allow for them when you use the evidence.",
    "seal.passed-over": "They are not in the bundle. Ask the sender if you think that any was evidence.",
    "source.missing-run": "Nothing here gives the run's status or outcome in RAES's terms. Ask the sender.",
    "source.missing-task": _NOT_SEALED,
    "source.missing-authoring-input": _NOT_SEALED,
    "source.missing-capture-spec": _NOT_SEALED,
    "source.missing-provenance": _NOT_SEALED,
    "artifact.missing": _ASK,
    "reference.mismatch": "Do not take it that the document here is the one that was meant. Ask the sender.",
    "reference.ambiguous": "Do not join these by ID alone. Ask the sender which was meant.",
    "reference.unresolved": "If you need it, ask the sender for it by its ID and version.",
    "reference.external": "Most runs have some. If you need one, ask the sender for it by its ID and version.",
    "projection.left-out": "Read it from its original, which is in the bundle.",
    "projection.no-ocsf": "If you need the OCSF log, ask the sender whether the run had one.",
}
"""What whoever receives a bundle can do."""

UNITS = {
    code: noun
    for noun, codes in {
        "pointer": "content.missing artifact.missing",
        "run": "run.refused run.unsealed run.absent run.repeated source.unauthenticated",
        "file": "content.withheld-omitted content.omitted file.secret-omitted document.unreadable",
        "fault": "document.nonconforming check.failed",
        "document": "document.other-run document.not-validated",
        "statement": "seal.limitation",
        "kind": "seal.passed-over",
        "target": "reference.mismatch reference.ambiguous reference.unresolved reference.external",
    }.items()
    for code in codes.split()
}
"""What each row of a code stands for, and so what its count counts. Any other is a `case`."""

PASSED_OVER_WORDS = {
    "link": "a link or special file",
    "secret": "a private key or .env file",
    "outside-the-run": "in the archive, but not in the run",
    "version-control": "version control's own",
    "dvc": "DVC's own",
    "file-browser": "a file browser's own",
    "editor": "an editor's own",
    "cache": "a cache's own",
}
