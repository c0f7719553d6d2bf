"""`attest`, the only holder of a signer."""
