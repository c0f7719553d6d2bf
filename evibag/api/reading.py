"""The two ways in to a bundle, under their public names."""

from evibag.bundle.reader.opening import open_bundle as open
from evibag.bundle.reader.opening import verify

__all__ = ["open", "verify"]
