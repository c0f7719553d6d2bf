"""Saying what a verification established, for the command and the standalone verifier alike."""
