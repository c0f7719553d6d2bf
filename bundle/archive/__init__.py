"""The bytes around the files: tar headers, their order, zstd, and the forms that a bundle is read in."""
