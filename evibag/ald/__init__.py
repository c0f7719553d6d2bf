"""Reading, writing and saving `ald.portable-bundle` files, versions 1 and 2. They are unrelated to evidence bundles."""
