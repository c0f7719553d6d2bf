"""The stages of an export, and the format that they write. No stage knows of the runner or of caching."""
