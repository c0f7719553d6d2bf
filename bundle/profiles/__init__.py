"""The released formats, each a frozen value."""
