"""Messages about a bundle, shared by the commands, the standalone verifier and the page."""
