"""Content-addressed storage and safe file handling. Nothing here knows of runs or bundles."""
