"""Accounting for every byte of a bundle."""
