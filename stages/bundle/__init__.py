"""The bundle format and its verifier. It loads with the standard library and rfc8785 alone."""
