"""Markers: the lists of checksums that producers leave."""
