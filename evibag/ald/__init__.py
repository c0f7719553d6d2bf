"""The `ald.portable-bundle` format, versions 1 and 2. It builds on `cas` and `remote` alone."""
