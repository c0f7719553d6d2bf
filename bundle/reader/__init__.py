"""Opening a bundle and reading from it."""
