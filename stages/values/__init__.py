"""The typed values that stages pass to each other through the store."""
