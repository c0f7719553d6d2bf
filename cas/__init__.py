"""The content-addressed store: objects, recorded results, and their upkeep. Nothing here knows of runs or bundles."""
