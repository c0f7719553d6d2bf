"""A folder for each stage, and in `values` what passes between them. No stage knows of the executor or of caching."""
