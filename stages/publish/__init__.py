"""`publish`, the only writer of the output. No bundle gets its name before it has been verified."""
