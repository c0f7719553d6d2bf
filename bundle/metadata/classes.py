"""Who may see a file."""

# From the least strict to the most.
SENSITIVITIES = ("public", "internal", "redacted", "restricted")
VISIBILITIES = ("participant-visible", "disclosed", "evaluator-only", "apparatus-only")
