"""Keys, attestations, and the rules for relying on them."""
