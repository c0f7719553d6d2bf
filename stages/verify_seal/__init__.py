"""`verify-seal`, the only reader of the source: authenticate the seal, then gather its closure."""
