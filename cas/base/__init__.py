"""What every layer stands on: errors, digests, safe file access and strict JSON."""
