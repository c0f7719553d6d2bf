"""Describing an ALD bundle for the command's output. None of the bundle's free text is repeated."""

from __future__ import annotations

from evibag.ald.bundle import AldBundle


def bundle_json(bundle: AldBundle) -> dict[str, object]:
    """Return the keys that every `ald` command prints with `--json`."""
    analysis = bundle.analysis
    return {
        "digest": bundle.digest,
        "size": len(bundle.data),
        "version": bundle.version,
        "kind": bundle.kind,
        "mode": analysis.manifest.mode if analysis else None,
        "rows": analysis.manifest.observations.cars if analysis else None,
        "winners": list(analysis.winners) if analysis else [],
        "files": list(bundle.files),
    }


def bundle_lines(headline: str, bundle: AldBundle) -> list[str]:
    """Return the lines that every `ald` command prints, starting with `headline`."""
    slots = [name.partition(".")[0].removeprefix("selected_") for name in bundle.files if "/" not in name]
    facts = {"digest": bundle.digest, "holds": ", ".join(slots).replace("_", " "), "network": bundle.kind}
    if analysis := bundle.analysis:
        manifest = analysis.manifest
        training = f"training; descriptor rows: {manifest.observations.cars:,}; winners: {', '.join(analysis.winners)}"
        facts["analysis"] = training if manifest.mode == "train" else "frozen evaluation"
    return [f"{headline}: ALD bundle, version {bundle.version}", *(f"  {key:<12}{text}" for key, text in facts.items())]
