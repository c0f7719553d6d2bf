"""Opening a bundle and reading files, documents and tables from it, without unpacking it."""
