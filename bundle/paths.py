"""The paths and roles of a bundle's members, and the contracts that decide a document's role.

A path is short ASCII, made of fixed words and digests. Only a study's `about/` files keep a name that a person chose.
"""

BAG, STUDY_BAG = BAGS = ("evidence-bundle", "evidence-study")
DEPOSITED = "study.tar.zst"

ATTESTATION = "attestation.dsse.json"
BAGIT = "bagit.txt"
ENVELOPE = "bundle.json"
INVENTORY = "contents.jsonl"
MANIFEST = "manifest-sha256.txt"
TAG_MANIFEST = "tagmanifest-sha256.txt"

README = "data/README.md"
DICTIONARY = "data/dictionary.json"
LIMITATIONS = "data/limitations.jsonl"
VALIDATION = "data/validation.json"
MARKER = "data/seal/seal.json"
RUN_ATTESTATION = "data/seal/attestation.dsse.json"

RUNS = "data/runs.jsonl"

CONTENT = "content"
ARTIFACT = "artifact"
OCSF = "backend/ocsf"
BACKEND_FILE = "backend/file"
BACKEND_RUN = "backend/run-record"
ABOUT = "about"
INNER_BUNDLE = "run"
OTHER_DOCUMENT = "raes/document"

RUN = "experiment-run/v1"
TASK = "experiment-task/v1"
RECORD = "experiment-evidence-record/v1"
MEASURE = "experiment-derived-measure/v1"
CAPTURE_SPEC = "experiment-capture-spec/v1"
AUTHORING_INPUT = "experiment-authoring-input/v1"
APPARATUS = "experiment-apparatus-context/v1"
STUDY = "experiment-study/v1"
ARTIFACT_MANIFEST = "associated-artifact-manifest/v1"
CAPTURE_PLAN = "aptl-capture-plan/v1"

ROLE_OF_CONTRACT = {
    RUN: "raes/run",
    TASK: "raes/task",
    RECORD: "raes/evidence-record",
    MEASURE: "raes/derived-measure",
    CAPTURE_SPEC: "raes/capture-spec",
    AUTHORING_INPUT: "raes/authoring-input",
    APPARATUS: "raes/apparatus-context",
    STUDY: "raes/study",
    ARTIFACT_MANIFEST: "raes/artifact-manifest",
    "aptl.attempt-intent/v1": "backend/attempt-intent",
    "aptl.lifecycle-attestation/v1": "backend/lifecycle",
    "aptl.run-provenance/v1": "backend/provenance",
    "aptl.run-record/v2": BACKEND_RUN,
    CAPTURE_PLAN: "backend/capture-plan",
    "aptl-correlation/v1": "backend/correlation",
}

SOURCE_PATHS = {role: f"data/{role}/%s.json" for role in (*ROLE_OF_CONTRACT.values(), OTHER_DOCUMENT)} | {
    CONTENT: "data/content/%s",
    ARTIFACT: "data/content/%s",
    OCSF: "data/backend/ocsf/%s.jsonl",
    BACKEND_FILE: "data/backend/file/%s",
}
SOURCE_ROLES = frozenset(SOURCE_PATHS)

GENERATED_PATHS = {
    "seal": r"data/seal/(?:seal|attestation\.dsse)\.json",
    "packaging": r"data/(?:README\.md|dictionary\.json|limitations\.jsonl|validation\.json)",
    "projection": r"data/projections/[a-z]{1,16}/[A-Za-z_-]{1,48}\.[a-z]{1,8}",
    "schema": r"data/schemas/(?:packaging|raes|raes-publication)/[a-z0-9-]{1,80}\.json",
}
ABOUT_NAME = "[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}"
STUDY_PATHS = {
    ABOUT: f"data/about/{ABOUT_NAME}",
    INNER_BUNDLE: r"data/runs/[0-9a-f]{64}\.tar",
    "packaging": GENERATED_PATHS["packaging"] + r"|data/runs\.jsonl",
    "projection": GENERATED_PATHS["projection"],
    "schema": GENERATED_PATHS["schema"],
}


def inner_path(root: str) -> str:
    """The path in a study of the run's bundle with this root."""
    return f"data/runs/{root[7:]}.tar"


def inner_root(path: str) -> str:
    """The root that names the run's bundle at this path in a study."""
    return "sha256:" + path.removeprefix("data/runs/").removesuffix(".tar")


def source_path(role: str, digest: str) -> str:
    """The path of a sealed file with this role and digest."""
    return SOURCE_PATHS[role] % digest[7:]


def table_path(name: str) -> str:
    """The path of the Parquet table with this name."""
    return projection_path("ocsf" if name == "tool_calls" else "parquet", f"{name}.parquet")


def projection_path(format_name: str, file_name: str) -> str:
    """The path of a file that a projection writes."""
    return f"data/projections/{format_name}/{file_name}"


def schema_path(family: str, name: str) -> str:
    """The path of a JSON Schema. `family` is `packaging`, `raes` or `raes-publication`."""
    return f"data/schemas/{family}/{name}.json"
