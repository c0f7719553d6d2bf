"""The stages that take in a study's contents: its `runs`, the files `about` it, and the `roster` of expected runs."""
