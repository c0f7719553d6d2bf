"""Parsing the lists of checksums that the producer of a run leaves in it."""
