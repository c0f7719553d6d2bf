"""The `attest` stage, the only one that is given a way to sign."""
