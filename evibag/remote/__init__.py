"""Named bytes in a remote bucket: created once, read back, never replaced. Nothing here knows what a bundle is."""
