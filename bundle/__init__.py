"""The bundle format, its verifier and its reader. It loads with the standard library alone."""
