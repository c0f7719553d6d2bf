"""`encode`: the archive, as a list of ranges of objects whose concatenation is the tar."""
